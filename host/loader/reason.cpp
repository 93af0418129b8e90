#include "loader/reason.h"

#include <algorithm>
#include <array>

namespace keyway::host {
namespace {

constexpr auto kNames = std::to_array<std::string_view>(
    {"NotAProvider",   "Shadowed",      "UnsupportedCpu", "Unavailable",       "UnsafeLocation",
     "Unreadable",     "NotALibrary",   "Truncated",      "WrongArchitecture", "BadContracts",
     "LimitExceeded",  "AbiMismatch",   "UnknownFeature", "DuplicateKernel",   "UnknownEntryPoint",
     "MissingLibrary", "MissingSymbol", "LoadFailed",     "ContractMismatch",  "BadProvider",
     "Crashed",        "TimedOut",      "OpenMpClash",    "NoHelper",          "Replaced"});
static_assert(kNames.size() == static_cast<size_t>(Reason::kReplaced) + 1);

kw_status CodeOf(Reason reason) {
  switch (reason) {
    case Reason::kUnreadable: return KW_NOT_FOUND;
    case Reason::kLimitExceeded: return KW_LIMIT;
    case Reason::kNotAProvider:
    case Reason::kNotALibrary:
    case Reason::kTruncated:
    case Reason::kBadContracts:
    case Reason::kDuplicateKernel: return KW_BAD_DATA;
    default: return KW_UNAVAILABLE;
  }
}

}  // namespace

std::string_view Name(Reason reason) { return kNames.at(static_cast<size_t>(reason)); }

Reason FindReason(std::string_view name) {
  const auto* const found = std::ranges::find(kNames, name);
  return found == kNames.end() ? Reason::kLoadFailed : static_cast<Reason>(found - kNames.begin());
}

Reason ReasonOf(const Error& error) {
  return error.code < 0 ? static_cast<Reason>(-1 - error.code) : Reason::kUnreadable;
}

Error Published(const Error& error, std::string_view file) {
  // Errors of reading a file name it already.
  if (error.code >= 0) return error;
  return Error{CodeOf(ReasonOf(error)), error.message}.In(file);
}

}  // namespace keyway::host
