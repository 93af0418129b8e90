// Calls as text: "f32[8,512]:t - f32[512] eps=1e-6" (docs/contracts.md).
#pragma once

#include <string>
#include <string_view>

#include "contract/call.h"

namespace keyway::host {

// The argument, if the word has the form name=value.
std::optional<Argument> ParseArgument(std::string_view word);

// The tensors have strides, but no data.
Result<Request> ParseRequest(const Op& op, std::string_view text, const DTypes& dtypes);
Result<Call> ParseCall(const Op& op, std::string_view text, const DTypes& dtypes);

// Text from which ParseCall gives the same inputs, output dtypes and attributes.
std::string FormatCall(const Call& call, const DTypes& dtypes);

}  // namespace keyway::host
