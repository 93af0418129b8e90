// What came of running a kernel once.
#pragma once

#include <cstdint>
#include <string>

namespace keyway::host {

struct Outcome {
  enum class Kind : uint8_t {
    kPassed,
    kFailed,
    kHung,      // A failure too, but too slow to shrink.
    kDeclined,  // By prepare().
    kSkipped,   // It says nothing of the kernel: there was no result, or no answer to compare with.
  };

  bool failed() const { return kind == Kind::kFailed || kind == Kind::kHung; }

  Kind kind = Kind::kPassed;
  std::string detail;
  // The best time of one call, if the kernel was timed.
  double seconds = 0;
};

}  // namespace keyway::host
