// Runs a kernel on a device against guarded buffers on the host. The buffers go over with their
// canaries and come back after the run, so that the same checks serve for every device.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "evidence/guarded_memory.h"
#include "loader/device.h"

namespace keyway::host {

class Mirror {
 public:
  // Starts the device up. A failure here is no kernel's fault.
  static Result<Mirror> Open(const Device& device);

  void* stream() const { return stream_.get(); }

  // Sends all buffers, and gives the call with its operands where they then lie.
  Result<Call> Send(const GuardedMemory& memory, const Call& call);
  // Poisoned memory between canaries. It never travels, since it may be large.
  Result<void*> Workspace(size_t size, uint8_t poison, uint8_t canary);
  // Waits for the kernel, and brings the buffers back. The error is the device's, or says that the
  // kernel strayed from its workspace.
  Status Fetch(const GuardedMemory& memory);

 private:
  // Memory on the device that only grows.
  struct Area {
    Memory memory;
    size_t size = 0;
  };

  Status Reserve(Area& area, size_t size) const;

  Device device_;
  Handle stream_;
  Area buffers_, workspace_;
  // All buffers travel as one, since helpers that share a device wait their turn for each copy.
  std::vector<std::byte> parcel_;
  std::vector<size_t> offsets_;
  size_t workspace_size_ = 0;
  uint8_t workspace_canary_ = 0;
};

}  // namespace keyway::host
