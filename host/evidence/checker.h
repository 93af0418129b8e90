// Holds a kernel to all of its claims on one case.
#pragma once

#include <atomic>

#include "evidence/block_codec.h"
#include "evidence/oracle.h"
#include "evidence/outcome.h"
#include "evidence/resize.h"
#include "evidence/rig.h"

namespace keyway::host {

class Checker {
 public:
  // Both outlive it.
  Checker(const Registry& registry, const Services& pool, GuardedMemory::Guards guards)
      : registry_(registry),
        rig_(registry.dtypes(), pool, guards),
        codec_(registry, rig_.ServicesFor(1)) {}

  Outcome Run(const Kernel& kernel, const Case& test);

  // For a signal handler, to say who is at fault and why.
  bool in_reference() const { return in_reference_; }
  const GuardedMemory& memory() const { return rig_.memory(); }

 private:
  using Fault = std::optional<std::string>;

  Result<Expected> Ask(const Call& call, const Operands& inputs);
  Result<Operands> InputsOf(const Case& test, const Claim& claim);
  Fault Compare(const Call& call, const Claim& claim, Fill fill, const Operands& inputs,
                const Expected& expected, const Operands& actual) const;
  Result<Outcome> Examine(const Kernel& kernel, const Case& test);
  Result<bool> SampleIsRight(const Claim& claim, const Case& test, Operands inputs,
                             Operands outputs);
  Result<Fault> CheckRepeats(const Kernel& kernel, Case test, const Operands& inputs,
                             const Operands& outputs);
  Result<Fault> CheckBatch(const Kernel& kernel, Case test, const Operands& inputs,
                           const Operands& outputs);

  const Registry& registry_;
  Rig rig_;
  BlockCodec codec_;
  std::atomic<bool> in_reference_ = false;
};

}  // namespace keyway::host
