// Parses the shape of an input. Patterns introduce dims that any expression may then use, so it
// takes two passes: one over all inputs to declare them, and one to parse.
#pragma once

#include <string_view>

#include "contract/op.h"

namespace keyway::host {

// Adds to `op` a dim for each new name that stands alone in the pattern, unless it is one of
// `lets`.
void DeclareDims(std::string_view text, std::span<const std::string> lets, Op& op);

Result<ShapePattern> ParseShapePattern(std::string_view text, std::span<const Symbol> symbols);

}  // namespace keyway::host
