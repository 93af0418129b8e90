// The cuda provider's entry.
#include <cstdio>
#include <string_view>
#include <vector>

#include "cuda/driver.h"
#include "cuda/library.h"
#include "cuda/runtime.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): the linker defines these.
extern "C" const keyway::KernelList __start_keyway_cuda[], __stop_keyway_cuda[];

namespace keyway::cuda {
namespace {

// Why the provider cannot work here, if it cannot. This starts no GPU and loads no large library.
std::string WhyUnavailable(int& devices) {
  int version = 0;
  cudaDriverGetVersion(&version);
  if (version == 0) return "no NVIDIA driver is installed (libcuda.so.1 was not found)";
  if (const cudaError_t error = cudaGetDeviceCount(&devices); error != cudaSuccess) {
    return std::string("no GPU can be used: ") + cudaGetErrorString(error);
  }
  for (int device = 0; device < devices; ++device) {
    int major = 0;
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
    if (major >= 8) continue;
    return "GPU " + std::to_string(device) +
           " is older than Ampere; leave it out of CUDA_VISIBLE_DEVICES to use the others";
  }
  for (const std::string& library : {CublasLtName(), CudnnName()}) {
    if (const char* const why = WhyMissing(library)) {
      return std::string(why) + "; install it, or add its folder to LD_LIBRARY_PATH";
    }
  }
  return {};
}

kw_status Create(const kw_services*, const char* const*, kw_instance* instance) noexcept {
  int devices = 0;
  if (const std::string why = WhyUnavailable(devices); !why.empty()) {
    std::snprintf(instance->message, KW_MESSAGE_SIZE, "%s", why.c_str());
    return KW_UNAVAILABLE;
  }
  static const std::vector<const kw_kernel*> kRegistry =
      Gather({__start_keyway_cuda, __stop_keyway_cuda});
  instance->kernels = kRegistry.data();
  instance->kernel_count = kRegistry.size();
  instance->state = std::make_unique<Driver>(devices).release();
  return KW_OK;
}

void Destroy(void* state) { delete static_cast<Driver*>(state); }

const void* Extension(void* state, const char* name) {
  return std::string_view(name) == kDriverName ? static_cast<Driver*>(state)->abi() : nullptr;
}

constexpr kw_provider kProvider = {
    sizeof(kw_provider), KW_ABI_MAJOR, KW_ABI_MINOR, &kw_contracts, Create, Destroy, Extension};

}  // namespace
}  // namespace keyway::cuda

const kw_provider* kw_provider_entry(uint16_t, uint16_t) { return &keyway::cuda::kProvider; }
