// For short runs that lie far apart, which the CPU's own prefetchers cannot follow.
#pragma once

#include <hwy/base.h>

#include <cstddef>
#include <cstdint>

namespace keyway::cpu {

// Starts to bring a run into the second-level cache.
HWY_INLINE void Prefetch(const std::byte* run, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += 64) __builtin_prefetch(run + at, 0, 2);
  // Otherwise GCC finds that a function which only prefetches has no effect, and drops its calls.
  asm volatile("");
}

}  // namespace keyway::cpu
