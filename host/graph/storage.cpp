#include "graph/storage.h"

#include <cstdlib>

namespace keyway::host {

kw_device AcceleratorAmong(std::span<const kw_tensor> inputs, std::span<const kw_tensor> outputs) {
  for (const std::span<const kw_tensor> operands : {inputs, outputs}) {
    for (const kw_tensor& operand : operands) {
      if (!IsCpu(operand.device)) return operand.device;
    }
  }
  return {};
}

Result<std::shared_ptr<Storage>> Storage::Allocate(const Device& device, int64_t size) {
  if (!device.is_cpu()) {
    const Memory memory = KW_TRY(device.Allocate(size));
    KW_TRY(device.Complete([&] { return device.Fill(memory.get(), 0, size, nullptr); }));
    return Adopt(device.id(), memory, size);
  }
  size_t room = size + Buffer::kAlignment;
  void* memory = std::calloc(room, 1);
  if (memory == nullptr)
    return Fail(KW_OUT_OF_MEMORY,
                "cannot allocate {} bytes; free some memory or use smaller tensors", size);
  const std::shared_ptr<void> owner(memory, std::free);
  void* const aligned = std::align(Buffer::kAlignment, size, memory, room);
  return Adopt(device.id(), Memory(owner, static_cast<std::byte*>(aligned)), size);
}

std::shared_ptr<Storage> Storage::Adopt(kw_device device, Memory memory, int64_t size) {
  auto storage = std::make_shared<Storage>();
  storage->data_ = memory.get();
  storage->owner_ = std::move(memory);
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
