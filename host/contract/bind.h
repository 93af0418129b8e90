// The steps of Bind(), in order. Each finds the earlier ones' work in `call`.
#pragma once

#include "contract/call.h"

namespace keyway::host {

// The reserved attribute that picks the first output's dtype.
inline constexpr std::string_view kTo = "to";

// Checks the inputs' dtypes, and sets those of the outputs.
Status BindDTypes(const Request& request, const DTypes& dtypes, Call& call);

// Matches the inputs' shapes with their patterns, and gives the dims their values.
Status BindDims(Call& call);

// Reads the arguments, and fills in defaults.
Status BindAttributes(const Request& request, Call& call);

// Checks the parts of the inputs' shapes that are expressions.
Status CheckComputedDims(const Call& call);

}  // namespace keyway::host
