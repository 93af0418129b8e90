// The cpu provider's entry. Its kernels are compiled once for each instruction set, and this file,
// which any CPU can run, picks the set to offer.
#include <cstdio>
#include <span>
#include <string_view>
#include <vector>

#include "common/registry.h"

// The linker defines these for the instruction sets that were built, and leaves the others null.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" [[gnu::weak]] const keyway::KernelList __start_keyway_avx512[], __stop_keyway_avx512[],
    __start_keyway_avx2[], __stop_keyway_avx2[], __start_keyway_baseline[],
    __stop_keyway_baseline[];
// NOLINTEND(bugprone-reserved-identifier)

namespace keyway::cpu {
namespace {

using Registry = std::vector<const kw_kernel*>;

struct InstructionSet {
  const char* name;
  bool supported;
  std::span<const KernelList> kernels;
};

// Best first.
std::vector<InstructionSet> InstructionSets() {
  std::vector<InstructionSet> sets;
#ifdef __x86_64__
  // These answer for the operating system as well as for the CPU. Every CPU with AVX2 has F16C.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  sets.push_back({"avx512", avx512, {__start_keyway_avx512, __stop_keyway_avx512}});
  sets.push_back({"avx2", avx2, {__start_keyway_avx2, __stop_keyway_avx2}});
#endif
  sets.push_back({"baseline", true, {__start_keyway_baseline, __stop_keyway_baseline}});
  return sets;
}

kw_status Create(const kw_services*, const char* const* options, kw_instance* instance) {
  constexpr std::string_view kOption = "isa=";
  std::string_view wanted;
  for (; *options != nullptr; ++options) {
    if (std::string_view(*options).starts_with(kOption)) wanted = *options + kOption.size();
  }
  for (const InstructionSet& set : InstructionSets()) {
    if (!set.supported || set.kernels.empty() || (!wanted.empty() && wanted != set.name)) continue;
    auto* registry = new Registry(Gather(set.kernels));
    instance->state = registry;
    instance->kernels = registry->data();
    instance->kernel_count = registry->size();
    instance->variant = set.name;
    return KW_OK;
  }
  std::snprintf(instance->message, KW_MESSAGE_SIZE,
                "no kernels for isa=%s were built that this CPU can run; the choices are avx512, "
                "avx2 and baseline",
                wanted.empty() ? "any" : wanted.data());
  return KW_UNAVAILABLE;
}

void Destroy(void* state) { delete static_cast<Registry*>(state); }

}  // namespace
}  // namespace keyway::cpu

const kw_provider* kw_provider_entry(uint16_t, uint16_t) {
  static constexpr kw_provider kProvider = {
      sizeof(kw_provider), KW_ABI_MAJOR,         KW_ABI_MINOR, &kw_contracts,
      keyway::cpu::Create, keyway::cpu::Destroy, nullptr};
  return &kProvider;
}
