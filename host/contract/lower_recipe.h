// Lowers an op's recipes and gradient rules, as far as that needs no other op.
#pragma once

#include "contract/findings.h"

namespace keyway::host {

// In the gradient of an op with a variadic input, these two symbols follow the op's own.
inline constexpr const char* kPartIndex = "part_index";
inline constexpr const char* kPartOffset = "part_offset";

// Whether it is a later recipe that calls its own op. Graphs look for one, but it never runs.
bool IsSpelling(const Recipe& recipe, const Op& op);

// As it was written: "when CONDITION", each step, and "zero INPUT".
std::vector<std::string> LinesOf(const Recipe& recipe, const Op& op);

// Fills in those fields of `op`, whose others are lowered. A trusted op has `deferred`, a copy of
// its symbols, and its steps are parsed from `source` when they are first read.
void LowerRecipes(const v1::Op& source, const std::shared_ptr<const std::vector<Symbol>>& deferred,
                  const Reporter& report, Op& op);

}  // namespace keyway::host
