// Writes down what a host would choose.
#pragma once

#include <span>

#include "dispatch/dispatcher.h"
#include "dispatch/lockfile.h"
#include "evidence/progress.h"

namespace keyway::host {

// Pins the ranking at every key of `ops`, and the very kernel that serves each of `calls`. Where
// kernels compete at a key, they pass the gate first, and the op's workloads are pinned as calls.
Result<Lockfile> Lock(const Dispatcher& host, std::span<const Op* const> ops,
                      std::vector<Call> calls, const Progress& progress);

}  // namespace keyway::host
