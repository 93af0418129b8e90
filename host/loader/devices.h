// The devices that a host's providers drive. Listing them runs none of a provider's code, since the
// trial load has already asked.
#pragma once

#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "loader/device.h"
#include "loader/provider.h"

namespace keyway::host {

class Instance;
class Registry;

// The kinds besides the CPU for which a pack has kernels. Those are the ones that it may drive.
std::vector<int32_t> DeviceKindsOf(const Pack& pack);

// Asks an instance's drivers of these kinds for their devices. Errors are refusals.
Result<std::vector<DeviceInfo>> DescribeDevices(const Instance& instance,
                                                std::span<const int32_t> kinds);

// Where calls on host tensors are worked on, one at a time. They share it, so that many plans cost
// the device no more memory than the largest.
struct Workbench {
  std::mutex mutex;
  Handle stream;
  Memory memory;
  size_t size = 0;
};

// Safe from many threads.
class Devices {
 public:
  explicit Devices(const Registry& registry) : registry_(registry) {}

  // The first provider in search order that is known to drive the kind, or null.
  const Provider* DriverOf(int32_t kind) const;
  // Why there is none.
  Error NoDriver(int32_t kind) const;
  // That provider's devices of the kind.
  std::vector<DeviceInfo> OfKind(int32_t kind) const;
  std::vector<DeviceInfo> All() const;
  // The first device of each name. A kernel is verified on all of these.
  std::vector<DeviceInfo> Models(int32_t kind) const;

  // Loads the driver into this process, if it is not the CPU that is asked for.
  Result<Device> Open(kw_device id) const;
  // It lasts as long as someone holds it.
  std::shared_ptr<Workbench> WorkbenchOf(kw_device id) const;

  const Registry& registry() const { return registry_; }

 private:
  const Registry& registry_;
  mutable std::mutex mutex_;
  mutable std::map<std::pair<int32_t, int32_t>, std::weak_ptr<Workbench>> workbenches_;
};

// The kernels that could serve a key on the CPU by having its tensors sent to a device that is
// here.
std::vector<const Kernel*> OffloadsAt(const Key& key, const Registry& registry);
// The key's own alternatives with those among them, just before the reference.
std::vector<const Kernel*> AlternativesAndOffloads(const Key& key, const Registry& registry);

inline bool IsOffload(const Kernel& kernel, const Call& call) {
  return kernel.claim->device != DeviceOf(call).kind;
}

}  // namespace keyway::host
