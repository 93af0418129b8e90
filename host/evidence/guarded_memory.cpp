#include "evidence/guarded_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "evidence/inputs.h"

namespace keyway::host {
namespace {

// Many pages, so that a stray row lands in it too. It costs only addresses.
constexpr size_t kGuard = size_t{1} << 20;
constexpr size_t kMargin = 512;

// How far into `bytes` the first one that is not `canary` lies.
std::optional<size_t> FindDamage(std::span<const std::byte> bytes, uint8_t canary) {
  const bool intact =
      bytes.empty() || (bytes[0] == std::byte{canary} &&
                        std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
  if (intact) return std::nullopt;
  return std::ranges::find_if(bytes, [&](std::byte byte) { return byte != std::byte{canary}; }) -
         bytes.begin();
}

}  // namespace

GuardedMemory::~GuardedMemory() { std::ranges::for_each(slots_, Release); }

void GuardedMemory::Release(Slot& slot) {
  if (slot.mapping != nullptr) munmap(slot.mapping, slot.capacity + 2 * kGuard);
  slot = {};
}

Status GuardedMemory::Reserve(Slot& slot, size_t size) const {
  if (size <= slot.capacity) return {};
  Release(slot);
  const size_t capacity = std::bit_ceil(std::max(size, kGuard));
  const int access = guards_ == Guards::kFault ? PROT_NONE : PROT_READ | PROT_WRITE;
  void* mapping = mmap(nullptr, capacity + 2 * kGuard, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping != MAP_FAILED) {
    slot.mapping = static_cast<std::byte*>(mapping);
    slot.capacity = capacity;
    if (mprotect(slot.mapping + kGuard, capacity, PROT_READ | PROT_WRITE) == 0) return {};
    Release(slot);
  }
  return Fail(KW_OUT_OF_MEMORY, "cannot map {} bytes", capacity);
}

Result<kw_tensor> GuardedMemory::Place(std::string name, kw_tensor tensor, int64_t alignment,
                                       Edge edge, uint8_t canary) {
  if (used_ == slots_.size()) slots_.emplace_back();
  Slot& slot = slots_[used_];
  const Extent extent = ExtentOf(tensor);
  KW_TRY(Reserve(slot, extent.size() + 2 * kMargin));

  // Offsets are from the end of the first guard, which is aligned to a page.
  const int64_t capacity = static_cast<int64_t>(slot.capacity);
  int64_t data = RoundUp(-extent.low, alignment);
  if (edge == Edge::kBack) data = (capacity - extent.high) / alignment * alignment;
  // An odd multiple of the alignment, and not the same one for neighbouring operands.
  if (edge == Edge::kOffset) data = ((data / alignment | 1) + 2 * (used_ % 3)) * alignment;
  const int64_t low = data + extent.low, high = data + extent.high;
  const bool open = guards_ == Guards::kCanariesOnly;
  const size_t before = open ? kMargin : std::min<size_t>(kMargin, low);
  const size_t after = open ? kMargin : std::min<size_t>(kMargin, capacity - high);

  std::byte* const base = slot.mapping + kGuard;
  tensor.data = base + data;
  slot.name = std::move(name);
  slot.tensor = tensor;
  slot.canary = canary;
  slot.before = {base + low - before, before};
  slot.body = {base + low, base + high};
  slot.after = {base + high, after};
  std::ranges::fill(slot.before, std::byte{canary});
  std::ranges::fill(slot.after, std::byte{canary});
  if (!IsContiguous(tensor)) std::ranges::fill(slot.body, std::byte{canary});
  ++used_;
  return tensor;
}

std::vector<std::span<std::byte>> GuardedMemory::Buffers() const {
  std::vector<std::span<std::byte>> buffers;
  for (size_t i = 0; i < used_; ++i) {
    const Slot& slot = slots_[i];
    buffers.emplace_back(slot.before.data(), slot.after.data() + slot.after.size());
  }
  return buffers;
}

std::optional<std::string> GuardedMemory::CheckCanaries() const {
  for (size_t i = 0; i < used_; ++i) {
    const Slot& slot = slots_[i];
    if (const auto at = FindDamage(slot.before, slot.canary)) {
      return fmt::format("wrote before the start of {}, by {} bytes", slot.name,
                         slot.before.size() - *at);
    }
    if (const auto at = FindDamage(slot.after, slot.canary)) {
      return fmt::format("wrote past the end of {}, at byte {} after it", slot.name, *at);
    }
    if (IsContiguous(slot.tensor)) continue;
    FillBytes(slot.tensor, slot.canary);
    if (FindDamage(slot.body, slot.canary)) {
      return fmt::format("wrote between the elements of {}, whose strides are {} bytes", slot.name,
                         Format(Strides(slot.tensor)));
    }
  }
  return std::nullopt;
}

std::optional<GuardedMemory::Trespass> GuardedMemory::Locate(const void* address) const {
  for (size_t i = 0; i < used_; ++i) {
    const Slot& slot = slots_[i];
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(slot.mapping);
    if (offset >= slot.capacity + 2 * kGuard) continue;
    return Trespass{offset < kGuard ? "before the start of " : "past the end of ", slot.name};
  }
  return std::nullopt;
}

}  // namespace keyway::host
