// Carves a kernel's workspace into buffers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

#include "keyway/abi/kernel.h"

namespace kw {

// A buffer for each worker, on cache lines of its own.
template <class T>
class PerWorker {
 public:
  PerWorker() = default;
  PerWorker(std::byte* first, size_t stride) : first_(first), stride_(stride) {}

  T* operator[](int worker) const { return reinterpret_cast<T*>(first_ + worker * stride_); }

 private:
  std::byte* first_ = nullptr;
  size_t stride_ = 0;
};

// Hands out buffers aligned to 64 bytes. During prepare there is no memory yet, and it only adds up
// their sizes, so that one piece of code both sizes the workspace and lays it out.
class Workspace {
 public:
  static constexpr size_t kOverflow = std::numeric_limits<size_t>::max();

  explicit Workspace(const kw_call* call)
      : base_(static_cast<std::byte*>(call->workspace)), threads_(call->services->threads) {}

  template <class T>
  T* Take(int64_t count) {
    return reinterpret_cast<T*>(Advance(Padded(count, sizeof(T)), 1));
  }

  template <class T>
  PerWorker<T> TakePerWorker(int64_t count) {
    const size_t stride = Padded(count, sizeof(T));
    return {Advance(stride, threads_), stride};
  }

  // The bytes taken so far, or kOverflow.
  size_t used() const { return used_; }

 private:
  static size_t Padded(int64_t count, size_t size) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > kOverflow - 63) return kOverflow;
    return (bytes + 63) / 64 * 64;
  }

  std::byte* Advance(size_t bytes, int copies) {
    std::byte* const start = base_ && used_ != kOverflow ? base_ + used_ : nullptr;
    if (__builtin_mul_overflow(bytes, copies, &bytes) ||
        __builtin_add_overflow(used_, bytes, &used_)) {
      used_ = kOverflow;
    }
    return start;
  }

  std::byte* base_;
  int threads_;
  size_t used_ = 0;
};

}  // namespace kw
