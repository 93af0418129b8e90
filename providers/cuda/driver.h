// The device extension, over the CUDA runtime.
#pragma once

#include <cuda_runtime_api.h>

#include <map>
#include <mutex>
#include <utility>

#include "keyway/abi/device.h"

namespace keyway::cuda {

inline constexpr char kDriverName[] = KW_DRIVER_PREFIX "cuda";

class Driver {
 public:
  explicit Driver(int devices);
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  ~Driver();

  const kw_driver* abi() const { return &abi_; }

  // The stream's error word. It is pinned host memory, so reading it costs no transfer.
  cudaError_t ErrorWord(const kw_queue& queue, kw_status** word);

 private:
  kw_driver abi_;
  std::mutex mutex_;
  kw_status* words_ = nullptr;
  std::map<std::pair<int, void*>, size_t> word_of_stream_;
};

}  // namespace keyway::cuda
