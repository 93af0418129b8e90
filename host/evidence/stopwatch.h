// Times kernels beside each other.
#pragma once

#include <span>
#include <vector>

#include "core/services.h"
#include "evidence/outcome.h"
#include "loader/provider.h"

namespace keyway::host {

// Seconds on a steady clock.
double Now();

// The best time of each kernel for the call, with the copies that its layouts need. The kernels
// take turns for about `seconds`, so that a busy machine slows them alike. A device times its own
// kernels, with events. An offload is timed on the host's clock, with its transfers.
// A recipe runs on `steps`, from KernelsForSteps().
std::vector<Outcome> TimeKernels(std::span<const Kernel* const> kernels, const Call& call,
                                 double seconds, const Services& services,
                                 std::span<const Kernel* const> steps = {});

}  // namespace keyway::host
