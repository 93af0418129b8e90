// A run that takes a while: it shows progress on a terminal, and Ctrl-C ends it in good order.
#pragma once

#include <chrono>
#include <csignal>

#include "core/services.h"
#include "evidence/progress.h"

namespace keyway::cli {

// While one exists, the first Ctrl-C cancels the host's work. A second ends the process.
class LongRun {
 public:
  explicit LongRun(host::Services& services);
  LongRun(const LongRun&) = delete;
  LongRun& operator=(const LongRun&) = delete;
  ~LongRun();

  // Keeps one line on stderr up to date, if that is a terminal. The destructor erases it.
  host::Progress progress();

 private:
  struct sigaction previous_ {};
  std::chrono::steady_clock::time_point shown_;
};

}  // namespace keyway::cli
