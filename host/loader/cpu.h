// What this CPU is, and which of its features programs may use.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/result.h"

namespace keyway::host {

// The words in which a CPU and its operating system report features.
struct CpuWords {
  enum Word : uint8_t {
    kLeaf1Ecx,
    kLeaf1Edx,
    kLeaf7Ebx,
    kLeaf7Ecx,
    kLeaf7Edx,
    kLeaf7Sub1Eax,
    kExtendedEcx,
    kHwcap,  // This and the next are AArch64's.
    kHwcap2,
    kCount
  };

  std::array<uint64_t, kCount> words{};
  // On x86, the registers that the operating system saves.
  uint64_t xcr0 = 0;
};

struct Cpu {
  static const Cpu& This();

  // Refuses (loader/reason.h) a feature that is absent or off, and a name that is unknown.
  Status Require(std::span<const std::string> features) const;
  // A hash of the model and its features, which sets one machine's evidence apart from another's.
  std::string Identity() const;

  std::string model;
  CpuWords reported;
};

}  // namespace keyway::host
