#include "evidence/mirror.h"

#include <algorithm>
#include <array>
#include <bit>

namespace keyway::host {
namespace {

// What a driver's memory is aligned to. A buffer is aligned on the device as it is on the host.
constexpr size_t kDeviceAlignment = 256;
constexpr size_t kWorkspaceMargin = 2 * kDeviceAlignment;

}  // namespace

Result<Mirror> Mirror::Open(const Device& device) {
  Mirror mirror;
  mirror.device_ = device;
  mirror.stream_ = KW_TRY(device.OwnStream());
  KW_TRY(mirror.Reserve(mirror.buffers_, size_t{1} << 20));
  return mirror;
}

Status Mirror::Reserve(Area& area, size_t size) const {
  if (size <= area.size) return {};
  area = {};
  area.memory = KW_TRY(device_.Allocate(std::bit_ceil(size)));
  area.size = std::bit_ceil(size);
  return {};
}

Result<Call> Mirror::Send(const GuardedMemory& memory, const Call& call) {
  const std::vector<std::span<std::byte>> buffers = memory.Buffers();
  parcel_.clear();
  offsets_.clear();
  workspace_size_ = 0;
  for (const std::span<std::byte> buffer : buffers) {
    const size_t gap =
        (reinterpret_cast<uintptr_t>(buffer.data()) - parcel_.size()) % kDeviceAlignment;
    parcel_.resize(parcel_.size() + gap);
    offsets_.push_back(parcel_.size());
    parcel_.insert(parcel_.end(), buffer.begin(), buffer.end());
  }
  KW_TRY(Reserve(buffers_, parcel_.size()));
  std::byte* const base = buffers_.memory.get();
  KW_TRY(device_.Copy(base, parcel_.data(), parcel_.size(), KW_COPY_TO_DEVICE, stream()));
  // pack() has a stream of its own.
  if (call.constants != 0) KW_TRY(device_.Synchronize(stream()));

  const auto translated = [&](const kw_tensor& tensor) -> void* {
    for (size_t i = 0; i < buffers.size(); ++i) {
      const uintptr_t offset =
          reinterpret_cast<uintptr_t>(tensor.data) - reinterpret_cast<uintptr_t>(buffers[i].data());
      if (offset < buffers[i].size()) return base + offsets_[i] + offset;
    }
    return nullptr;
  };
  Call moved = MovedTo(call, device_.id());
  for (size_t i = 0; i < call.inputs.size(); ++i) moved.inputs[i].data = translated(call.inputs[i]);
  for (size_t i = 0; i < call.outputs.size(); ++i)
    moved.outputs[i].data = translated(call.outputs[i]);
  return moved;
}

Result<void*> Mirror::Workspace(size_t size, uint8_t poison, uint8_t canary) {
  if (size == 0) return nullptr;
  KW_TRY(Reserve(workspace_, size + 2 * kWorkspaceMargin + Buffer::kAlignment));
  // No better aligned than the ABI promises.
  std::byte* const before = workspace_.memory.get() + Buffer::kAlignment;
  KW_TRY(device_.Fill(before, canary, size + 2 * kWorkspaceMargin, stream()));
  KW_TRY(device_.Fill(before + kWorkspaceMargin, poison, size, stream()));
  workspace_size_ = size;
  workspace_canary_ = canary;
  return before + kWorkspaceMargin;
}

Status Mirror::Fetch(const GuardedMemory& memory) {
  std::array<std::array<uint8_t, kWorkspaceMargin>, 2> margins{};
  const auto fetch = [&]() -> Status {
    for (size_t side = 0; side < margins.size() && workspace_size_ > 0; ++side) {
      const size_t offset = Buffer::kAlignment + side * (kWorkspaceMargin + workspace_size_);
      KW_TRY(device_.Copy(margins[side].data(), workspace_.memory.get() + offset, kWorkspaceMargin,
                          KW_COPY_TO_HOST, stream()));
    }
    return device_.Copy(parcel_.data(), buffers_.memory.get(), parcel_.size(), KW_COPY_TO_HOST,
                        stream());
  };
  const Status fetched = fetch();
  Status finished = device_.Synchronize(stream());
  KW_TRY(fetched);
  if (!finished && finished.error().code != KW_OUT_OF_RANGE) return finished;

  const std::vector<std::span<std::byte>> buffers = memory.Buffers();
  for (size_t i = 0; i < buffers.size(); ++i)
    std::copy_n(parcel_.data() + offsets_[i], buffers[i].size(), buffers[i].data());
  for (size_t side = 0; side < margins.size() && workspace_size_ > 0; ++side) {
    if (std::ranges::count(margins[side], workspace_canary_) != kWorkspaceMargin)
      return Fail(KW_FAILED, "wrote {} of the workspace",
                  side == 0 ? "before the start" : "past the end");
  }
  return finished;
}

}  // namespace keyway::host
