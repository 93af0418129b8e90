// Which device a call's operands are on.
#pragma once

#include <string>
#include <string_view>

#include "contract/call.h"

namespace keyway::host {

// In a call's text, "device=cuda:1" says where all operands are.
inline constexpr std::string_view kDeviceWord = "device";

inline bool IsCpu(kw_device device) { return device.kind == KW_DEVICE_CPU; }
inline bool SameDevice(kw_device a, kw_device b) { return a.kind == b.kind && a.index == b.index; }

// "cuda" for the first of a kind, and "cuda:1" for the next.
std::string Format(kw_device device);
Result<kw_device> ParseDevice(std::string_view text);

inline kw_device DeviceOf(const Call& call) { return call.outputs[0].device; }
// The same call with operands on `device`, which have no data.
Call MovedTo(Call call, kw_device device);

}  // namespace keyway::host
