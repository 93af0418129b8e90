// A host with the probe pack, in which priority alone decides: nothing is verified or timed.
#pragma once

#include <gmock/gmock.h>

#include <atomic>
#include <numeric>
#include <vector>

#include "keyway/keyway.hpp"

namespace keyway {

// Calls of operator new, anywhere in the process.
inline std::atomic<int> allocations = 0;

inline Options ProbeOptions() {
  static const char* const kDirs[] = {PACKS_DIR, nullptr};
  static const Policy kLenient = [] {
    Policy policy;
    policy.allow_unverified = KW_YES;
    return policy;
  }();
  Options options;
  options.ignore_environment = 1;
  options.plugin_dirs = kDirs;
  options.helper = KW_HELPER_NEVER;
  options.policy = &kLenient;
  return options;
}

inline const Host& ProbeHost() {
  static const Host kHost(ProbeOptions());
  return kHost;
}

// 1, 2, 3, ...
inline std::vector<float> Counting(size_t count) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 1.0F);
  return values;
}

inline auto FailsWith(const char* text) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(text));
}

}  // namespace keyway
