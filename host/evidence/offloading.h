// What stored timings say of sending a call's tensors from the host to a device.
#pragma once

#include <algorithm>
#include <optional>

#include "evidence/evidence.h"

namespace keyway::host {

struct OffloadCosts {
  // The fastest kernel on the host that was timed beside the device's.
  const Kernel* rival;
  Timing on_host, offloaded;
  // How much more work the call is than the one that was timed.
  double scale;
  // The bytes that travel for the call, or for the one that was timed if those are fewer.
  double traffic;

  // Estimates for the call. What a device costs does not shrink with it.
  double HostSeconds() const { return on_host.seconds * scale; }
  double KernelSeconds() const { return offloaded.kernel_seconds * std::max(scale, 1.0); }
  double TransferSeconds(int64_t bytes) const {
    return (offloaded.seconds - offloaded.kernel_seconds) * static_cast<double>(bytes) / traffic;
  }
  bool wins() const { return on_host.seconds > kTunedMargin * offloaded.seconds; }
};

// Nothing unless `keyway tune` has timed the kernel, with its transfers, on a call that can stand
// for this one: one that is near it, or one that gave the device less to gain.
std::optional<OffloadCosts> CostsOfOffload(const Kernel& kernel, const Call& call,
                                           Evidence& evidence);

// Why timings do not send the call to the kernel's device, or nothing if they do.
std::string WhyNotOffloaded(const Kernel& kernel, const Call& call, Evidence& evidence);

// "80.00 us (12.00 us on the device, the rest in transfers)", or the plain time for no offload.
std::string Format(const Timing& timing);

}  // namespace keyway::host
