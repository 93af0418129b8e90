// Whether results are as near to the reference's as a kernel claims. `Tolerance` in
// proto/keyway/contracts.proto defines the bound.
#pragma once

#include <optional>
#include <string>

#include "evidence/oracle.h"

namespace keyway::host {

// The first wrong element, with the expected and the actual value, or nothing if all are right.
// Outputs with a DECODED tolerance are left to BlockCodec.
std::optional<std::string> Judge(const Call& call, const Claim& claim, Fill fill,
                                 const Operands& inputs, const Expected& expected,
                                 const Operands& actual);

// The first element whose bits differ, as "y[3] is 1 and then 2". Any two NaN are the same.
std::optional<std::string> FirstDifference(std::string_view name, const kw_tensor& first,
                                           const kw_tensor& second);

}  // namespace keyway::host
