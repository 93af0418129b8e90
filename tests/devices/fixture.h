// A host with the simulated device, and a count of what that was asked to do.
#pragma once

#include <gmock/gmock.h>

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "keyway/device.hpp"
#include "support/scratch.h"

namespace keyway {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pair;

using Floats = std::vector<float>;
using Actions = std::map<std::string, int>;

inline auto FailsWith(kw_status code, const char* text) {
  return ::testing::Throws<Error>(
      ::testing::AllOf(::testing::Property(&Error::code, code),
                       ::testing::Property(&Error::what, ::testing::HasSubstr(text))));
}

class Simulated : public ::testing::Test {
 protected:
  // What the simulator has done since the last time.
  Actions Since() { return std::exchange(log_.actions, {}); }

  Device device() const { return {host_, "ext"}; }
  DeviceTensor Upload(const Floats& values, List<int64_t> shape) const {
    return device().Upload({values.data(), shape});
  }
  Floats Download(const Tensor& tensor, void* stream = nullptr) const {
    Floats values(tensor.numel());
    device().Copy(tensor, Tensor(values.data(), tensor.shape()), stream);
    return values;
  }

  // It outlives the host, which gives back all that it took.
  struct Log {
    ~Log() { EXPECT_EQ(actions.count("leak"), 0U); }
    Actions actions;
  };

  static Options OptionsFor(Log& log) {
    static const char* const kDirs[] = {PACKS_DIR, nullptr};
    static const testing::ScratchDir kCache;
    static const std::string kCacheDir = kCache.path();
    Options options;
    options.ignore_environment = 1;
    options.plugin_dirs = kDirs;
    options.cache_dir = kCacheDir.c_str();
    options.logger = &log;
    options.log = [](void* logger, int32_t level, const char* message) {
      if (level == KW_LOG_DEBUG) ++static_cast<Log*>(logger)->actions[message];
    };
    return options;
  }

  Log log_;
  Host host_{OptionsFor(log_)};
};

inline Tensor Transposed(Tensor matrix) {
  std::swap(matrix.dims[0], matrix.dims[1]);
  std::swap(matrix.strides[0], matrix.strides[1]);
  return matrix;
}

}  // namespace keyway
