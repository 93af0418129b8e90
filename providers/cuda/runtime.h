// What every kernel of this provider shares: its device, its stream and its way of failing.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>

#include "common/registry.h"

#define KEYWAY_REGISTRY "keyway_cuda"

namespace keyway::cuda {

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Makes a device the thread's current one for a while.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

  cudaError_t error() const { return error_; }

 private:
  cudaError_t error_;
  int previous_ = -1;
};

// Writes "<action>: <error>" to `message`, unless there is no error, and gives its status.
kw_status Report(cudaError_t error, const char* action, char* message);

inline int DeviceOf(kw::Call call) { return call.output().raw()->device.index; }
inline cudaStream_t StreamOf(kw::Call call) {
  return static_cast<cudaStream_t>(call.raw()->stream);
}

// Where a kernel that meets a bad index stores KW_OUT_OF_RANGE. If there is no such word this is
// null, the call fails, and the kernel must not be launched.
kw_status* ErrorWord(kw::Call call);

// The libraries want their workspace aligned further than the host's is.
inline std::byte* TakeForLibrary(kw::Workspace& workspace, int64_t size) {
  constexpr uintptr_t kAlignment = 256;
  const auto start = reinterpret_cast<uintptr_t>(workspace.Take<std::byte>(size + kAlignment));
  return reinterpret_cast<std::byte*>((start + kAlignment - 1) & ~(kAlignment - 1));
}

// Calls `run` on the call's device, and fails if anything that it launched was refused.
kw_status RunOnDevice(const kw_call* call, kw_status (*run)(const kw_call*));

// As kw::Kernel, for a function that queues work on the call's stream.
template <auto Function>
constexpr kw_kernel Kernel(const char* entry_point) {
  kw_kernel kernel = kw::Kernel<Function>(entry_point);
  kernel.run = [](const kw_call* call) { return RunOnDevice(call, kw::Kernel<Function>("").run); };
  return kernel;
}

// A kernel that keeps a `Plan` from prepare to release. That has Prepare(call), workspace_size()
// and Run(call).
template <class Plan>
constexpr kw_kernel PlannedKernel(const char* entry_point) {
  const auto run = [](const kw_call* call) {
    return RunOnDevice(call, [](const kw_call* raw) {
      return static_cast<const Plan*>(raw->state)->Run(kw::Call(raw));
    });
  };
  const auto prepare = [](const kw_call* call, kw_prepared* prepared) noexcept -> kw_status {
    const DeviceScope scope(DeviceOf(kw::Call(call)));
    auto plan = std::make_unique<Plan>();
    if (const kw_status status = plan->Prepare(kw::Call(call))) return status;
    prepared->workspace_size = plan->workspace_size();
    prepared->state = plan.release();
    return KW_OK;
  };
  const auto release = [](void*, void* state) { delete static_cast<Plan*>(state); };
  return {sizeof(kw_kernel), entry_point, run, prepare, release, nullptr};
}

}  // namespace keyway::cuda
