// A pack that declares a block type defines it by its `dequantize` kernel. Nothing else knows the
// type's values, so that kernel is held to all that is true of any block type's.
#pragma once

#include <optional>
#include <string>

#include "evidence/rig.h"
#include "loader/registry.h"

namespace keyway::host {

bool IsDefinition(const Kernel& kernel, const Registry& registry);

// The fault, unless every value was written and blocks decode alone as they did among the others.
Result<std::optional<std::string>> CheckDefinition(const Kernel& kernel, const Case& test,
                                                   const Operands& inputs, const Operands& outputs,
                                                   Rig& rig, const DTypes& dtypes);

}  // namespace keyway::host
