// The calling thread's floating-point mode: rounding, traps, and the flushing of subnormals.
#pragma once

#include <cfenv>
#include <cstring>

namespace keyway::host {

class FloatMode {
 public:
  static FloatMode Current() {
    FloatMode current;
    fegetmode(&current.mode_);
#ifdef __x86_64__
    // These bits are sticky exception flags, which any arithmetic may raise.
    current.mode_.__mxcsr &= ~0x3FU;
#endif
    return current;
  }

  static void SetDefault() { fesetmode(FE_DFL_MODE); }
  void Restore() const { fesetmode(&mode_); }

  bool operator==(const FloatMode& other) const {
    return std::memcmp(&mode_, &other.mode_, sizeof(mode_)) == 0;
  }

 private:
  femode_t mode_{};
};

}  // namespace keyway::host
