// The blas provider's entry.
#include <vector>

#include "blas/gemm.h"
#include "common/registry.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): the linker defines these.
extern "C" const keyway::KernelList __start_keyway_blas[], __stop_keyway_blas[];

namespace {

kw_status Create(const kw_services*, const char* const*, kw_instance* instance) {
  static const std::vector<const kw_kernel*> kRegistry =
      keyway::Gather({__start_keyway_blas, __stop_keyway_blas});
  instance->kernels = kRegistry.data();
  instance->kernel_count = kRegistry.size();
  // OpenBLAS's speed doubles or halves with the kernels that it picks.
  instance->variant = keyway::blas::CoreName();
  return KW_OK;
}

}  // namespace

const kw_provider* kw_provider_entry(uint16_t, uint16_t) {
  static constexpr kw_provider kProvider = {
      sizeof(kw_provider), KW_ABI_MAJOR, KW_ABI_MINOR, &kw_contracts, Create, nullptr, nullptr};
  return &kProvider;
}
