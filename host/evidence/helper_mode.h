// The helper's side of verification and timing.
#pragma once

#include <string_view>

#include "loader/helper_process.h"

namespace keyway::host {

inline constexpr std::string_view kEvidenceMode = "evidence";

// When the helper knows why it is about to die, it prints one of these, and then the cause.
inline constexpr std::string_view kFaultNote = "\nkeyway-fault: ";
inline constexpr std::string_view kHangNote = "\nkeyway-hang: ";
inline constexpr std::string_view kReferenceNote = "\nkeyway-reference: ";

// Does the host's jobs (proto/keyway/evidence.proto) until it has no more. It takes over signals
// and timers, so only the helper may call it.
void ServeEvidence(const HostChannel& host);

}  // namespace keyway::host
