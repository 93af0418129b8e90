// One device, in this process: its memory, its streams and its clock. The CPU is one too, which has
// no streams and has always finished.
#pragma once

#include <functional>
#include <memory>

#include "contract/location.h"
#include "keyway/abi/device.h"

namespace keyway::host {

// Bytes on a device, freed with the last share in them.
using Memory = std::shared_ptr<std::byte>;
// A stream or an event, likewise.
using Handle = std::shared_ptr<void>;

// A handle that is cheap to copy, and safe from many threads. It and all that it makes end before
// the registry does. Work is queued, and done by the next Synchronize().
class Device {
 public:
  Device() = default;
  Device(const kw_driver& driver, kw_device id) : driver_(&driver), id_(id) {}

  kw_device id() const { return id_; }
  bool is_cpu() const { return driver_ == nullptr; }
  const kw_driver* driver() const { return driver_; }

  Result<kw_device_info> Describe() const;

  // Aligned to 64 at least, and not initialized.
  Result<Memory> Allocate(size_t size) const;
  // The same for a tensor of that dtype, shape and strides.
  Result<OwnedTensor> Allocate(const kw_tensor& geometry) const;
  Status Fill(void* memory, uint8_t value, size_t size, void* stream) const;
  // `direction` is a KW_COPY_*.
  Status Copy(void* to, const void* from, size_t size, int32_t direction, void* stream) const;

  // Between a tensor on the host and one here, of one dtype and shape and any strides. A download
  // has finished when it returns, and reports what Synchronize() would.
  Status Upload(const kw_tensor& from, const kw_tensor& to, void* stream) const;
  Status Download(const kw_tensor& from, const kw_tensor& to, void* stream) const;

  Result<void*> CreateStream() const;
  void DestroyStream(void* stream) const;
  // Both at once.
  Result<Handle> OwnStream() const;
  // Waits for the stream, and reports a bad index that a kernel met on it.
  Status Synchronize(void* stream) const;
  // The seconds that the device spends on what `work` queues. It waits for that, and leaves a bad
  // index for Synchronize() to report.
  Result<double> Time(void* stream, const std::function<Status()>& work) const;
  // The same on the default stream, for work that any stream may then rely on.
  Status Complete(const std::function<Status()>& work) const {
    KW_TRY(Time(nullptr, work));
    return {};
  }

 private:
  template <class Function, class... Arguments>
  Status Ask(const char* action, Function kw_driver::*function, void* stream,
             Arguments... arguments) const;
  Result<Handle> CreateEvent() const;

  const kw_driver* driver_ = nullptr;
  kw_device id_{};
};

// Whether a tensor's elements fill the bytes that it touches, each in a place of its own.
bool IsDense(const kw_tensor& tensor);
// Whether copying the bytes that one touches copies the tensor to the other.
bool LieAlike(const kw_tensor& a, const kw_tensor& b);
// The first of those bytes.
inline std::byte* LowestByte(const kw_tensor& tensor) {
  return static_cast<std::byte*>(tensor.data) + ExtentOf(tensor).low;
}

}  // namespace keyway::host
