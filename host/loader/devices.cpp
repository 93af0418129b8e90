#include "loader/devices.h"

#include <algorithm>

#include "loader/instance.h"
#include "loader/reason.h"
#include "loader/registry.h"

namespace keyway::host {
namespace {

std::string DriverName(int32_t kind) { return KW_DRIVER_PREFIX + DeviceName(kind); }

bool IsWhole(const kw_driver& d) {
  return KW_HAS_FIELD(kw_driver, &d, elapsed) && d.count > 0 && d.describe && d.allocate &&
         d.deallocate && d.fill && d.copy && d.create_stream && d.destroy_stream && d.synchronize &&
         d.error_word && d.create_event && d.destroy_event && d.record && d.wait && d.elapsed;
}

bool HasKernelsFor(const Provider& provider, int32_t kind) {
  return std::ranges::count(provider.pack.claims, kind, &Claim::device) > 0;
}

bool Drives(const Provider& provider, int32_t kind) {
  return provider.devices && std::ranges::any_of(*provider.devices, [&](const DeviceInfo& device) {
           return device.id.kind == kind;
         });
}

}  // namespace

std::vector<int32_t> DeviceKindsOf(const Pack& pack) {
  std::vector<int32_t> kinds;
  for (const Claim& claim : pack.claims) {
    if (claim.device != KW_DEVICE_CPU && std::ranges::count(kinds, claim.device) == 0)
      kinds.push_back(claim.device);
  }
  return kinds;
}

Result<std::vector<DeviceInfo>> DescribeDevices(const Instance& instance,
                                                std::span<const int32_t> kinds) {
  std::vector<DeviceInfo> devices;
  for (const int32_t kind : kinds) {
    const auto* driver =
        static_cast<const kw_driver*>(instance.Extension(DriverName(kind).c_str()));
    if (driver == nullptr) continue;
    if (!IsWhole(*driver)) {
      return Refuse(Reason::kBadProvider,
                    "has an incomplete kw_driver for {}; set struct_size, count and every function",
                    DeviceName(kind));
    }
    for (int32_t index = 0; index < driver->count; ++index) {
      const Result<kw_device_info> info = Device(*driver, {kind, index}).Describe();
      if (!info) return Refuse(Reason::kUnavailable, "cannot work here: {}", info.error().message);
      devices.push_back({{kind, index}, info->name, info->memory});
    }
  }
  return devices;
}

const Provider* Devices::DriverOf(int32_t kind) const {
  for (const auto& provider : registry_.providers()) {
    if (provider->status == Provider::Status::kLoaded && Drives(*provider, kind))
      return provider.get();
  }
  return nullptr;
}

std::vector<DeviceInfo> Devices::OfKind(int32_t kind) const {
  const Provider* const driver = DriverOf(kind);
  std::vector<DeviceInfo> devices;
  if (driver != nullptr) devices = driver->devices.value_or(devices);
  std::erase_if(devices, [&](const DeviceInfo& device) { return device.id.kind != kind; });
  return devices;
}

std::vector<DeviceInfo> Devices::All() const {
  std::vector<DeviceInfo> devices;
  for (const auto& provider : registry_.providers()) {
    for (const int32_t kind : DeviceKindsOf(provider->pack)) {
      if (DriverOf(kind) == provider.get())
        std::ranges::move(OfKind(kind), std::back_inserter(devices));
    }
  }
  return devices;
}

std::vector<DeviceInfo> Devices::Models(int32_t kind) const {
  std::vector<DeviceInfo> models;
  for (DeviceInfo& device : OfKind(kind)) {
    if (std::ranges::count(models, device.name, &DeviceInfo::name) == 0)
      models.push_back(std::move(device));
  }
  return models;
}

Result<Device> Devices::Open(kw_device id) const {
  if (IsCpu(id)) return Device();
  for (const auto& provider : registry_.providers()) {
    // Where no trial was held, as in the helper, only loading a provider tells.
    const bool may_drive =
        provider->devices ? Drives(*provider, id.kind) : HasKernelsFor(*provider, id.kind);
    if (provider->status != Provider::Status::kLoaded || !may_drive) continue;
    const Result<const void*> found = provider->Extension(DriverName(id.kind).c_str());
    if (!found && provider->devices) return found.error();
    if (!found || *found == nullptr) continue;
    const auto& driver = *static_cast<const kw_driver*>(*found);
    if (id.index >= 0 && id.index < driver.count) return Device(driver, id);
    return Fail(KW_NOT_FOUND, "there is no device {}, since {} has {}; see `keyway devices`",
                Format(id), provider->name, driver.count);
  }
  return NoDriver(id.kind);
}

Error Devices::NoDriver(int32_t kind) const {
  const std::string name = DeviceName(kind);
  for (const auto& provider : registry_.providers()) {
    if (provider->name == name && provider->status != Provider::Status::kLoaded)
      return Fail(KW_UNAVAILABLE, "there is no {} device: {}", name, provider->reason);
  }
  return Fail(KW_UNAVAILABLE,
              "there is no {} device, since no loaded provider drives one; see `keyway providers`",
              name);
}

std::shared_ptr<Workbench> Devices::WorkbenchOf(kw_device id) const {
  const std::lock_guard lock(mutex_);
  std::weak_ptr<Workbench>& known = workbenches_[{id.kind, id.index}];
  std::shared_ptr<Workbench> workbench = known.lock();
  if (!workbench) known = workbench = std::make_shared<Workbench>();
  return workbench;
}

std::vector<const Kernel*> OffloadsAt(const Key& key, const Registry& registry) {
  std::vector<const Kernel*> kernels;
  if (key.device != KW_DEVICE_CPU) return kernels;
  for (const Kernel* kernel : registry.KernelsOf(*key.op)) {
    const Claim& claim = *kernel->claim;
    if (claim.device != KW_DEVICE_CPU && !claim.describe_only &&
        kernel->link->dtypes == key.dtypes && registry.devices().DriverOf(claim.device) != nullptr)
      kernels.push_back(kernel);
  }
  return kernels;
}

std::vector<const Kernel*> AlternativesAndOffloads(const Key& key, const Registry& registry) {
  std::vector<const Kernel*> kernels = registry.Alternatives(key);
  const std::vector<const Kernel*> offloads = OffloadsAt(key, registry);
  const auto reference = std::ranges::find_if(
      kernels, [](const Kernel* kernel) { return kernel->provider->is_reference(); });
  kernels.insert(reference, offloads.begin(), offloads.end());
  return kernels;
}

}  // namespace keyway::host
