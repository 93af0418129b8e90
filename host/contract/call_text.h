// Calls as text: "f32[8,512]:t - f32[512] eps=1e-6" (docs/contracts.md).
#pragma once

#include <string>
#include <string_view>

#include "contract/call.h"

namespace keyway::host {

// Some editors start a UTF-8 file with one.
inline std::string_view WithoutByteOrderMark(std::string_view text) {
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

// The argument, if the word has the form name=value.
std::optional<Argument> ParseArgument(std::string_view word);

// The tensors have strides, but no data.
Result<Request> ParseRequest(const Op& op, std::string_view text, const DTypes& dtypes);
Result<Call> ParseCall(const Op& op, std::string_view text, const DTypes& dtypes);

// A line "OP CALL" for each call. An op alone stands for its workloads, and "#" starts a comment.
Result<std::vector<Call>> ParseCalls(const Catalogue& catalogue, std::string_view text);

// Text from which ParseCall gives the same inputs, output dtypes and attributes.
std::string FormatCall(const Call& call, const DTypes& dtypes);

}  // namespace keyway::host
