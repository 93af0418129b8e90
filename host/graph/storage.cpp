#include "graph/storage.h"

#include <cstdlib>

#include "contract/signature.h"

namespace keyway::host {

Result<std::shared_ptr<Storage>> Storage::Allocate(kw_device device, int64_t size) {
  if (device.kind != KW_DEVICE_CPU)
    return Fail(KW_UNAVAILABLE, "the host cannot allocate on {}", DeviceName(device.kind));
  size_t room = size + Buffer::kAlignment;
  void* memory = std::calloc(room, 1);
  if (memory == nullptr)
    return Fail(KW_OUT_OF_MEMORY,
                "cannot allocate {} bytes; free some memory or use smaller tensors", size);
  auto storage = std::make_shared<Storage>();
  storage->owner_.reset(memory, std::free);
  storage->data_ = static_cast<std::byte*>(std::align(Buffer::kAlignment, size, memory, room));
  storage->size_ = size;
  storage->device_ = device;
  return storage;
}

std::shared_ptr<Storage> Storage::Borrow(const kw_tensor& tensor) {
  const Extent extent = ExtentOf(tensor);
  auto storage = std::make_shared<Storage>();
  storage->data_ = static_cast<std::byte*>(tensor.data) + extent.low;
  storage->size_ = extent.size();
  storage->device_ = tensor.device;
  return storage;
}

}  // namespace keyway::host
