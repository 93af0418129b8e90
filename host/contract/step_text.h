// Cuts a recipe's step into its words: "OUT, ... = CALLEE(IN, ..., name=EXPR, ...) if CONDITION".
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "core/result.h"

namespace keyway::host {

// All of it points into the step.
struct StepText {
  std::vector<std::string_view> outputs, inputs;  // Names, or "-".
  std::string_view callee;                        // Empty for "y = x".
  std::vector<std::pair<std::string_view, std::string_view>> attributes;
  std::string_view condition;
};

Result<StepText> SplitStep(std::string_view text);

}  // namespace keyway::host
