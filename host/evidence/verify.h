// What `keyway verify` does: the full set of cases, for many kernels at once.
#pragma once

#include <span>
#include <vector>

#include "evidence/conformance.h"
#include "evidence/progress.h"

namespace keyway::host {

struct Verified {
  const Kernel* kernel;
  // If no verdict could be reached, the state is unverified and the reason says why.
  Conformance result;
};

// Tests each kernel, whatever was known of it, and stores the verdicts. It uses a helper for each
// thread. If it is cancelled, it stores and returns those that were finished.
std::vector<Verified> Verify(std::span<const Kernel* const> kernels, Evidence& evidence,
                             const Progress& progress = {});

// Runs one case, as a failure printed it, on those of the kernels that admit it. It stores nothing.
Result<std::vector<Verified>> VerifyCase(std::span<const Kernel* const> kernels, const Case& test,
                                         Evidence& evidence);

}  // namespace keyway::host
