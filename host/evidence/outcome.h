// What came of running a kernel once.
#pragma once

#include <cstdint>
#include <string>

namespace keyway::host {

struct Outcome {
  enum class Kind : uint8_t {
    kPassed,
    kFailed,
    kHung,        // A failure too, but too slow to shrink.
    kLostDevice,  // Likewise, since the device is of no more use to that process.
    kDeclined,    // By prepare().
    kSkipped,  // It says nothing of the kernel: there was no result, or no answer to compare with.
  };

  bool failed() const {
    return kind == Kind::kFailed || kind == Kind::kHung || kind == Kind::kLostDevice;
  }

  Kind kind = Kind::kPassed;
  std::string detail;
  // The best time of one call, if the kernel was timed.
  double seconds = 0;
  // If that included transfers to a device and back: the kernel's own part.
  double kernel_seconds = 0;
};

}  // namespace keyway::host
