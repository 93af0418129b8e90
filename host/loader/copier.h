// A copy between two tensors on one device, which may lie differently. The host cannot touch an
// accelerator's memory, so there the device's own contiguize kernel moves the elements.
#pragma once

#include <functional>
#include <memory>

#include "loader/devices.h"
#include "loader/launch.h"

namespace keyway::host {

class Copier {
 public:
  // Whether a kernel may be used.
  using Trust = std::function<bool(const Kernel&)>;

  // One for the CPU.
  Copier() = default;
  // For tensors of one dtype and shape, which need no data yet. KW_DECLINED if no kernel can.
  static Result<Copier> Make(const kw_tensor& from, const kw_tensor& to, const Devices& devices,
                             const Services& services, const Trust& trust);

  // The tensors have the layouts that Make() saw, are no larger, and do not overlap.
  Status Run(const kw_tensor& from, const kw_tensor& to, void* stream) const;

 private:
  Device device_;
  std::shared_ptr<const Launch> launch_;
};

}  // namespace keyway::host
