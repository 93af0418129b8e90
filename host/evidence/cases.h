// The cases that a kernel must pass, generated from its contract alone.
#pragma once

#include <vector>

#include "evidence/case.h"
#include "loader/provider.h"

namespace keyway::host {

// The gate runs the quick set. The full set starts with it, except that a contract with many keys
// shares it out among those that differ only in optional inputs and indices.
enum class Depth : bool { kQuick, kFull };

// Always the same for one kernel. Empty if no call was found that its contract admits.
std::vector<Case> GenerateCases(const Kernel& kernel, Depth depth, const DTypes& dtypes);

// The call that a line of the op's contract gives once its operands have the dtypes of `key`.
std::optional<Call> CallAtKey(std::string_view text, const Key& key, const DTypes& dtypes);

}  // namespace keyway::host
