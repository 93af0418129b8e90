// The files in which a host notes what it does: a trace of runs, and a record of calls.
#pragma once

#include <chrono>
#include <cstdio>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_set>

#include "core/file.h"

namespace keyway::host {

// Takes whole pieces from any thread. It is unbuffered, so that a crash loses nothing and a forked
// child repeats nothing.
class Journal {
 public:
  // `mode` is as for fopen.
  Status Open(const fs::path& path, const char* mode);
  bool is_open() const { return file_ != nullptr; }
  void Write(std::string_view text) const;

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, nullptr};
};

// In the Trace Event format, which Perfetto opens even if the process died before the end.
class Trace {
 public:
  using Clock = std::chrono::steady_clock;

  Status Open(const fs::path& path);
  ~Trace();
  bool is_open() const { return journal_.is_open(); }

  // A run that ends now. `label` holds the event's other JSON members, from TraceLabel().
  void Add(std::string_view label, Clock::time_point start) const;

 private:
  Journal journal_;
  int process_ = 0;
};

// A line "OP CALL" for each distinct call, added to whatever the file holds.
class CallRecord {
 public:
  Status Open(const fs::path& path) { return journal_.Open(path, "ae"); }
  bool is_open() const { return journal_.is_open(); }
  void Add(const std::string& line);

 private:
  Journal journal_;
  std::mutex mutex_;
  std::unordered_set<std::string> seen_;
};

}  // namespace keyway::host
