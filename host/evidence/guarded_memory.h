// Buffers that give away a kernel that strays from them: each lies between two guard pages, with
// canary bytes wherever it does not touch one.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "evidence/case.h"

namespace keyway::host {

class GuardedMemory {
 public:
  // Where a fault would end the application, the guards are ordinary memory and only canaries tell.
  enum class Guards : bool { kCanariesOnly, kFault };

  explicit GuardedMemory(Guards guards) : guards_(guards) {}
  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;
  ~GuardedMemory();

  // Forgets the buffers, and keeps their pages for the next ones.
  void Clear() { used_ = 0; }

  // The tensor with memory of its own, whose gaps and margins hold `canary`.
  Result<kw_tensor> Place(std::string name, kw_tensor tensor, int64_t alignment, Edge edge,
                          uint8_t canary);

  // Each buffer, with its margins.
  std::vector<std::span<std::byte>> Buffers() const;

  // The first canary that was overwritten. It may overwrite the tensors' elements.
  std::optional<std::string> CheckCanaries() const;

  // If an address is in a guard: which side, and of what. Safe in a signal handler.
  struct Trespass {
    std::string_view side, name;
  };
  std::optional<Trespass> Locate(const void* address) const;

 private:
  // A guard, `capacity` bytes, and another guard.
  struct Slot {
    std::byte* mapping = nullptr;
    size_t capacity = 0;
    std::string name;
    kw_tensor tensor{};
    uint8_t canary = 0;
    std::span<std::byte> before, body, after;
  };

  Status Reserve(Slot& slot, size_t size) const;
  static void Release(Slot& slot);

  Guards guards_;
  std::deque<Slot> slots_;
  size_t used_ = 0;
};

}  // namespace keyway::host
