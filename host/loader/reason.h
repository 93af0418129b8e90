// Why a library is not in use. docs/loading.md explains each reason.
#pragma once

#include <string_view>
#include <utility>

#include "core/result.h"

namespace keyway::host {

enum class Reason : uint8_t {
  // Nothing is wrong with the library, and it is skipped.
  kNotAProvider,
  kShadowed,
  kUnsupportedCpu,
  kUnavailable,
  // It is rejected.
  kUnsafeLocation,
  kUnreadable,
  kNotALibrary,
  kTruncated,
  kWrongArchitecture,
  kBadContracts,
  kLimitExceeded,
  kAbiMismatch,
  kUnknownFeature,
  kDuplicateKernel,
  kUnknownEntryPoint,
  kMissingLibrary,
  kMissingSymbol,
  kLoadFailed,
  kContractMismatch,
  kBadProvider,
  kCrashed,
  kTimedOut,
  kOpenMpClash,
  kNoHelper,
  kReplaced,
};

// "UnknownEntryPoint"
std::string_view Name(Reason reason);
// The reason of that name, or kLoadFailed.
Reason FindReason(std::string_view name);
inline bool Skips(Reason reason) { return reason <= Reason::kUnavailable; }

// Inside the loader, an error carries its reason as a code below zero.
template <class... Args>
Error Refuse(Reason reason, fmt::format_string<Args...> format, Args&&... args) {
  return Fail(-1 - static_cast<kw_status>(reason), format, std::forward<Args>(args)...);
}
// Any other error is one of reading the file.
Reason ReasonOf(const Error& error);

// The error as it leaves the loader: about `file`, and with a code of the ABI's.
Error Published(const Error& error, std::string_view file);

}  // namespace keyway::host
