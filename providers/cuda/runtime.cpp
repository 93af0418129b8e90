#include "cuda/runtime.h"

#include <cstdio>

#include "cuda/driver.h"

namespace keyway::cuda {
namespace {

// Why ErrorWord() failed during the thread's current run.
thread_local kw_status error_word_status = KW_OK;

}  // namespace

DeviceScope::DeviceScope(int device) {
  int current = 0;
  error_ = cudaGetDevice(&current);
  if (error_ != cudaSuccess || current == device) return;
  error_ = cudaSetDevice(device);
  if (error_ == cudaSuccess) previous_ = current;
}

DeviceScope::~DeviceScope() {
  if (previous_ >= 0) cudaSetDevice(previous_);
}

kw_status Report(cudaError_t error, const char* action, char* message) {
  if (error == cudaSuccess) return KW_OK;
  // The runtime remembers it too, and would blame the next launch.
  cudaGetLastError();
  std::snprintf(message, KW_MESSAGE_SIZE, "%s: %s (%s)", action, cudaGetErrorString(error),
                cudaGetErrorName(error));
  return error == cudaErrorMemoryAllocation ? KW_OUT_OF_MEMORY : KW_DEVICE_ERROR;
}

kw_status* ErrorWord(kw::Call call) {
  // The word is that of the driver which the host will synchronize with, and that may be another's.
  const kw_call& raw = *call.raw();
  const auto* driver =
      static_cast<const kw_driver*>(raw.services->extension(raw.services, kDriverName));
  if (driver == nullptr) {
    error_word_status = call.Fail(KW_UNAVAILABLE, "the host lends no %s", kDriverName);
    return nullptr;
  }
  const kw_queue queue{sizeof queue, DeviceOf(call), driver->state, raw.stream, raw.message};
  kw_status* word = nullptr;
  error_word_status = driver->error_word(&queue, &word);
  return word;
}

kw_status RunOnDevice(const kw_call* call, kw_status (*run)(const kw_call*)) {
  const DeviceScope scope(DeviceOf(kw::Call(call)));
  if (const kw_status status = Report(scope.error(), "cannot select the GPU", call->message)) {
    return status;
  }
  error_word_status = KW_OK;
  const kw_status status = run(call);
  const cudaError_t launch = cudaGetLastError();
  if (status != KW_OK) return status;
  if (error_word_status != KW_OK) return error_word_status;
  return Report(launch, "cannot launch the kernel", call->message);
}

}  // namespace keyway::cuda
