#include "loader/cpu.h"

#ifdef __x86_64__
#include <cpuid.h>
#else
#include <sys/auxv.h>

#include <fstream>
#endif

#include <algorithm>
#include <cstring>

#include "core/hash.h"
#include "core/text.h"
#include "loader/reason.h"

namespace keyway::host {
namespace {

using enum CpuWords::Word;

struct Feature {
  bool InCpu(const CpuWords& cpu) const { return (cpu.words[word] >> bit & 1) != 0; }
  bool Enabled(const CpuWords& cpu) const { return (cpu.xcr0 & state) == state; }

  std::string_view name;
  CpuWords::Word word;
  int bit;
  uint64_t state = 0;  // The bits of XCR0 that it needs.
};

constexpr uint64_t kYmm = 0x6, kZmm = 0xE6, kTiles = 0x60000;

// On x86 the names are those of the compilers' -m options; on AArch64, those of /proc/cpuinfo.
constexpr Feature kFeatures[] = {
    {"sse2", kLeaf1Edx, 26},
    {"sse3", kLeaf1Ecx, 0},
    {"ssse3", kLeaf1Ecx, 9},
    {"sse4.1", kLeaf1Ecx, 19},
    {"sse4.2", kLeaf1Ecx, 20},
    {"popcnt", kLeaf1Ecx, 23},
    {"movbe", kLeaf1Ecx, 22},
    {"pclmul", kLeaf1Ecx, 1},
    {"lzcnt", kExtendedEcx, 5},
    {"sse4a", kExtendedEcx, 6},
    {"bmi", kLeaf7Ebx, 3},
    {"bmi2", kLeaf7Ebx, 8},
    {"gfni", kLeaf7Ecx, 8},
    {"avx", kLeaf1Ecx, 28, kYmm},
    {"fma", kLeaf1Ecx, 12, kYmm},
    {"f16c", kLeaf1Ecx, 29, kYmm},
    {"avx2", kLeaf7Ebx, 5, kYmm},
    {"avxvnni", kLeaf7Sub1Eax, 4, kYmm},
    {"xop", kExtendedEcx, 11, kYmm},
    {"fma4", kExtendedEcx, 16, kYmm},
    {"avx512f", kLeaf7Ebx, 16, kZmm},
    {"avx512dq", kLeaf7Ebx, 17, kZmm},
    {"avx512ifma", kLeaf7Ebx, 21, kZmm},
    {"avx512pf", kLeaf7Ebx, 26, kZmm},
    {"avx512er", kLeaf7Ebx, 27, kZmm},
    {"avx512cd", kLeaf7Ebx, 28, kZmm},
    {"avx512bw", kLeaf7Ebx, 30, kZmm},
    {"avx512vl", kLeaf7Ebx, 31, kZmm},
    {"avx512vbmi", kLeaf7Ecx, 1, kZmm},
    {"avx512vbmi2", kLeaf7Ecx, 6, kZmm},
    {"avx512vnni", kLeaf7Ecx, 11, kZmm},
    {"avx512bitalg", kLeaf7Ecx, 12, kZmm},
    {"avx512vpopcntdq", kLeaf7Ecx, 14, kZmm},
    {"avx512vp2intersect", kLeaf7Edx, 8, kZmm},
    {"avx512fp16", kLeaf7Edx, 23, kZmm},
    {"avx512bf16", kLeaf7Sub1Eax, 5, kZmm},
    {"amx-bf16", kLeaf7Edx, 22, kTiles},
    {"amx-tile", kLeaf7Edx, 24, kTiles},
    {"amx-int8", kLeaf7Edx, 25, kTiles},
    {"amx-fp16", kLeaf7Sub1Eax, 21, kTiles},
    {"neon", kHwcap, 1},
    {"asimd", kHwcap, 1},
    {"atomics", kHwcap, 8},
    {"fphp", kHwcap, 9},
    {"asimdhp", kHwcap, 10},
    {"asimddp", kHwcap, 20},
    {"sve", kHwcap, 22},
    {"asimdfhm", kHwcap, 23},
    {"sve2", kHwcap2, 1},
    {"svei8mm", kHwcap2, 9},
    {"svebf16", kHwcap2, 12},
    {"i8mm", kHwcap2, 13},
    {"bf16", kHwcap2, 14},
    {"sme", kHwcap2, 23},
    {"sme2", kHwcap2, 37},
};

// Compilers write "sse4.2" and "avx512vnni" where Linux writes "sse4_2" and "avx512_vnni".
std::string Letters(std::string_view name) {
  std::string letters(name);
  std::erase_if(letters, [](char c) { return c == '.' || c == '_' || c == '-'; });
  return letters;
}

#ifdef __x86_64__
Cpu Detect() {
  // A leaf that the CPU lacks reads as zeros.
  const auto cpuid = [](unsigned leaf, unsigned subleaf = 0) {
    std::array<unsigned, 4> r{};
    __get_cpuid_count(leaf, subleaf, r.data(), &r[1], &r[2], &r[3]);
    return r;
  };
  const auto leaf1 = cpuid(1), leaf7 = cpuid(7);
  Cpu cpu;
  cpu.reported.words = {
      leaf1[2], leaf1[3], leaf7[1], leaf7[2], leaf7[3], cpuid(7, 1)[0], cpuid(0x80000001)[2]};
  if ((leaf1[2] & bit_OSXSAVE) != 0) {
    uint32_t low = 0, high = 0;
    asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    cpu.reported.xcr0 = low;
  }
  const std::array brand = {cpuid(0x80000002), cpuid(0x80000003), cpuid(0x80000004)};
  std::array<char, sizeof(brand) + 1> text{};
  std::memcpy(text.data(), brand.data(), sizeof(brand));
  // Virtual machines give one brand to many models, so the signature is added.
  cpu.model = fmt::format("{} ({:x})", Trim(text.data()), leaf1[0]);
  return cpu;
}
#else
Cpu Detect() {
  Cpu cpu;
  cpu.reported.words[kHwcap] = getauxval(AT_HWCAP);
  cpu.reported.words[kHwcap2] = getauxval(AT_HWCAP2);
  std::string midr;
  std::ifstream("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1") >> midr;
  cpu.model = fmt::format("AArch64 ({})", midr);
  return cpu;
}
#endif

}  // namespace

const Cpu& Cpu::This() {
  static const Cpu kCpu = Detect();
  return kCpu;
}

Status Cpu::Require(std::span<const std::string> features) const {
  Status status;
  for (const std::string& name : features) {
    const auto* const feature = std::ranges::find(
        kFeatures, Letters(name), [](const Feature& known) { return Letters(known.name); });
    if (feature == std::end(kFeatures)) {
      return Refuse(Reason::kUnknownFeature,
                    "requires the CPU feature \"{}\", which this Keyway does not know; upgrade "
                    "Keyway or correct the name{}",
                    name, DidYouMean(name, Collect(kFeatures, &Feature::name)));
    }
    if (status && !(feature->InCpu(reported) && feature->Enabled(reported))) {
      status = Refuse(
          Reason::kUnsupportedCpu, "needs {}, which {}; use a build without it", name,
          feature->InCpu(reported) ? "the operating system has turned off" : "this CPU lacks");
    }
  }
  return status;
}

std::string Cpu::Identity() const {
  // Only the known features count: the other bits change with microcode updates.
  std::string usable;
  for (const Feature& feature : kFeatures) {
    if (feature.InCpu(reported) && feature.Enabled(reported)) usable.append(feature.name) += ' ';
  }
  return Hash({model, usable});
}

}  // namespace keyway::host
