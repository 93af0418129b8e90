// Lets each source file of a provider list its own kernels, with no central list and no code that
// runs at load time: the linker gathers the lists into the section that KEYWAY_REGISTRY names.
#pragma once

#include <span>
#include <vector>

#include "keyway/provider.hpp"

namespace keyway {

using KernelList = std::span<const kw_kernel>;

// A link registry of all the lists between a section's __start_ and __stop_ symbols.
inline std::vector<const kw_kernel*> Gather(std::span<const KernelList> section) {
  std::vector<const kw_kernel*> registry;
  for (const KernelList list : section) {
    for (const kw_kernel& kernel : list) registry.push_back(&kernel);
  }
  return registry;
}

}  // namespace keyway

// Once in a file, in its unnamed namespace:  KEYWAY_KERNELS(kw::Kernel<Softmax>("softmax"), ...);
#define KEYWAY_KERNELS(...) KEYWAY_KERNELS_NUMBERED(__COUNTER__, __VA_ARGS__)

// The number keeps the lists apart when several files are compiled as one.
#define KEYWAY_KERNELS_NUMBERED(n, ...) KEYWAY_KERNELS_PASTED(n, __VA_ARGS__)
#define KEYWAY_KERNELS_PASTED(n, ...)                \
  constexpr kw_kernel kKernels##n[] = {__VA_ARGS__}; \
  [[gnu::used, gnu::section(KEYWAY_REGISTRY)]] constexpr ::keyway::KernelList kList##n(kKernels##n)
