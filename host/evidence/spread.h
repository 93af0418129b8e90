// Calls scattered around an op's workloads, so that any real call has a neighbour among them.
#pragma once

#include <span>
#include <vector>

#include "contract/call.h"

namespace keyway::host {

// The op's workloads, moved to a key. If none has the key's optional inputs, calls drawn from the
// contract stand in for them.
std::vector<Call> WorkloadsAt(const Key& key, const DTypes& dtypes);

// Each length is anywhere from 1 to a few times a workload's. Some inputs are transposed, and some
// constants are not. Always the same for the same workloads, and more where there are more lengths.
std::vector<Call> Spread(std::span<const Call> workloads, const DTypes& dtypes);

// The workload with the most work, with every length doubled again and again. A device may repay
// its transfers only beyond the sizes that workloads have.
std::vector<Call> Ladder(std::span<const Call> workloads, const DTypes& dtypes);

}  // namespace keyway::host
