// A kernel on a device, prepared for a call whose tensors are on the host.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "loader/devices.h"
#include "loader/launch.h"

namespace keyway::host {

class Offload {
 public:
  // Sets the device's memory aside, and sends the constants that have data. It uses the first
  // device of the kernel's kind.
  static Result<std::unique_ptr<Offload>> Prepare(const Kernel& kernel, const Call& call,
                                                  const Services& services);

  const Kernel& kernel() const { return launch_->kernel(); }
  // A line for each operand that travels: "sends a to cuda (1048576 bytes)".
  std::vector<std::string> Transfers() const;

  struct Report {
    // Whether the device took the inputs. If not, the host's tensors are as they were.
    bool received = false;
    // The kernel's own time, if it was asked for.
    double kernel_seconds = 0;
  };
  // Sends the inputs, runs the kernel, and waits for the outputs. `operands` are the inputs and
  // then the outputs, and obey the op's rules; they may be smaller than planned, and may overlap.
  Status Run(std::span<const kw_tensor> operands, Report& report, bool timed = false) const;

 private:
  struct Place {
    Layout layout;
    // Where it lies on the workbench, unless it is a constant, which has memory of its own.
    size_t offset = 0;
    OwnedTensor constant;
  };

  Offload(Call call, Device device) : call_(std::move(call)), device_(device) {}
  bool IsSent(size_t i) const;
  // The operand as the kernel gets it, but for its data.
  kw_tensor OnDevice(size_t i, const kw_tensor& tensor) const;
  Status Reserve(size_t size) const;

  Call call_;
  Device device_;
  std::vector<Place> places_;
  size_t workspace_offset_ = 0;
  std::shared_ptr<Workbench> workbench_;
  std::unique_ptr<Launch> launch_;
};

}  // namespace keyway::host
