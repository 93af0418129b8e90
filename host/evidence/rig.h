// Runs a kernel on one case, under watch: in guarded memory, with poisoned outputs and workspace.
#pragma once

#include <map>
#include <memory>

#include "evidence/guarded_memory.h"
#include "evidence/inputs.h"
#include "evidence/mirror.h"
#include "loader/registry.h"

namespace keyway::host {

class Rig {
 public:
  // `pool` serves the cases that ask for real threads. It and `dtypes` outlive the rig.
  Rig(const DTypes& dtypes, const Services& pool, GuardedMemory::Guards guards)
      : dtypes_(dtypes), pool_(pool), memory_(guards) {}

  // The inputs of a case. Where one is broadcast, they repeat as the kernel will see them do.
  static Result<Operands> InputsOf(const Case& test, const Claim& claim);

  // Starts up the device that a case needs, if it needs one. An error is no fault of the kernel's.
  Status Ready(const Kernel& kernel, const Case& test);
  // The outputs. An error has the kernel's own status, or KW_FAILED if it broke a rule of the ABI.
  Result<Operands> Run(const Kernel& kernel, const Case& test, const Operands& inputs);

  // As Case::threads has it.
  const Services& ServicesFor(int threads);
  const GuardedMemory& memory() const { return memory_; }

 private:
  static Result<Call> Place(GuardedMemory& memory, const Case& test, const Claim& claim,
                            const Operands& inputs);
  Call PreparedCall(const Case& test, const Claim& claim, const Call& placed) const;
  // With a mirror, the call's operands are on its device.
  Status PrepareAndRun(const Kernel& kernel, const Case& test, const Call& call, Mirror* mirror);
  Status RunOnDevice(const Kernel& kernel, const Case& test, const Call& call);

  const DTypes& dtypes_;
  const Services& pool_;
  GuardedMemory memory_;
  // What goes to a device, where no guard page follows it, so canaries lie on both sides.
  GuardedMemory mirrored_{GuardedMemory::Guards::kCanariesOnly};
  std::map<std::pair<int32_t, int32_t>, Mirror> mirrors_;
  std::map<int, std::unique_ptr<Services>> simulated_;
};

}  // namespace keyway::host
