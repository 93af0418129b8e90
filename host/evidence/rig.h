// Runs a kernel on one case, under watch: in guarded memory, with poisoned outputs and workspace.
#pragma once

#include <map>
#include <memory>

#include "evidence/guarded_memory.h"
#include "evidence/inputs.h"
#include "loader/registry.h"

namespace keyway::host {

class Rig {
 public:
  // `pool` serves the cases that ask for real threads. It and `dtypes` outlive the rig.
  Rig(const DTypes& dtypes, const Services& pool, GuardedMemory::Guards guards)
      : dtypes_(dtypes), pool_(pool), memory_(guards) {}

  // The inputs of a case. Where one is broadcast, they repeat as the kernel will see them do.
  static Result<Operands> InputsOf(const Case& test, const Claim& claim);

  // The outputs. An error has the kernel's own status, or KW_FAILED if it broke a rule of the ABI.
  Result<Operands> Run(const Kernel& kernel, const Case& test, const Operands& inputs);

  // As Case::threads has it.
  const Services& ServicesFor(int threads);
  const GuardedMemory& memory() const { return memory_; }

 private:
  Result<Call> Place(const Case& test, const Claim& claim, const Operands& inputs);
  Call PreparedCall(const Case& test, const Claim& claim, const Call& placed) const;
  Status PrepareAndRun(const Kernel& kernel, const Case& test, const Call& call);

  const DTypes& dtypes_;
  const Services& pool_;
  GuardedMemory memory_;
  std::map<int, std::unique_ptr<Services>> simulated_;
};

}  // namespace keyway::host
