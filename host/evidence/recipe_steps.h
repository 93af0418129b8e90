// The kernels on which a recipe is timed. The host picks them, since the helper has no evidence.
#pragma once

#include <span>
#include <vector>

#include "evidence/evidence.h"

namespace keyway::host {

// A verified kernel for each step of the call's recipe, nested ones written out. Nothing if it is
// not worth timing: a step has only the reference or no kernel at all, or the intermediates are
// huge.
std::optional<std::vector<const Kernel*>> KernelsForSteps(const Call& call, Evidence& evidence);

// The first of those that takes a step, or else the step's own recipe, if it has one.
const Kernel* KernelForStep(const Call& step, std::span<const Kernel* const> kernels,
                            const Registry& registry);

}  // namespace keyway::host
