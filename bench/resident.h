// The process's resident memory, and its peak. Linux only.
#pragma once

#include <malloc.h>

#include <cstdint>
#include <fstream>
#include <stdexcept>
#include <string>

// A size in /proc/self/status, in KiB.
inline int64_t StatusKiB(const std::string& field) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field)) return std::stoll(line.substr(field.size()));
  }
  throw std::runtime_error("/proc/self/status has no " + field);
}

// Returns the resident size, which is also the peak from now on.
inline int64_t ResetPeak() {
  // Free memory that stayed resident could be used again unseen.
  malloc_trim(0);
  std::ofstream clear("/proc/self/clear_refs");
  if (!(clear << "5" << std::flush)) {
    throw std::runtime_error("cannot reset the peak resident size through /proc/self/clear_refs");
  }
  return StatusKiB("VmRSS:");
}

inline int64_t PeakKiB() { return StatusKiB("VmHWM:"); }
