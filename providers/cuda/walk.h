// Turns the number of a position in a shape into the offset of each of several operands there.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdlib>

#include "cuda/view.h"

namespace keyway::cuda {

// An operand need not be memory: with a stride of 1 on one axis, its offset is that coordinate.
template <int kOperands>
class Walk {
 public:
  using Offsets = std::array<int64_t, kOperands>;
  struct Axis {
    int64_t length;
    Offsets strides;
  };

  Walk() = default;
  // Visits the shape in the order in which the first operand lies in memory.
  Walk(std::span<const int64_t> shape, const std::array<Strides, kOperands>& strides) {
    std::array<Axis, KW_MAX_RANK> sorted{};
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      size_t place = axis;
      for (; place > 0 && std::abs(sorted[place - 1].strides[0]) < std::abs(strides[0][axis]);
           --place) {
        sorted[place] = sorted[place - 1];
      }
      sorted[place].length = shape[axis];
      for (int i = 0; i < kOperands; ++i) sorted[place].strides[i] = strides[i][axis];
    }
    for (size_t axis = 0; axis < shape.size(); ++axis) Push(sorted[axis]);
  }

  __host__ __device__ int64_t count() const { return count_; }
  __host__ __device__ int rank() const { return rank_; }
  // The innermost axis, which has length 1 if there is none.
  Axis inner() const { return rank_ > 0 ? axes_[rank_ - 1] : Axis{1, {}}; }

  // Adds an axis inside the others. Each costs a division, so it is merged wherever it can be.
  void Push(const Axis& axis) {
    count_ *= axis.length;
    if (axis.length <= 1) return;
    bool merges = rank_ > 0;
    for (int i = 0; merges && i < kOperands; ++i) {
      merges = axes_[rank_ - 1].strides[i] == axis.length * axis.strides[i];
    }
    const int64_t outer = merges ? axes_[--rank_].length : 1;
    axes_[rank_++] = {outer * axis.length, axis.strides};
  }

  Axis Pop() {
    const Axis axis = inner();
    rank_ = std::max(rank_ - 1, 0);
    count_ /= axis.length;
    return axis;
  }

  // For a copy between the first two operands, of items of `size` bytes: makes each position stand
  // for the widest word, up to 16 bytes, that all addresses are aligned to, and returns its size.
  // `addresses` is the bitwise or of the pointers, and of whatever else will be added to them.
  int ByWords(int64_t size, uintptr_t addresses) {
    constexpr Offsets kBytes{1, 1};
    Push({size, kBytes});
    if (inner().strides != kBytes) return 1;
    const int64_t run = Pop().length;
    addresses |= run | 16;
    for (int axis = 0; axis < rank_; ++axis) {
      addresses |= axes_[axis].strides[0] | axes_[axis].strides[1];
    }
    const int word = static_cast<int>(addresses & -addresses);
    Push({run / word, {word, word}});
    return word;
  }

  __host__ __device__ Offsets operator[](uint64_t position) const {
    Offsets offsets{};
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int axis = rank_ - 1; axis >= 0; --axis) {
      const uint64_t outer = axis > 0 ? position / axes_[axis].length : 0;
      const int64_t coordinate = position - outer * axes_[axis].length;
      for (int i = 0; i < kOperands; ++i) offsets[i] += coordinate * axes_[axis].strides[i];
      position = outer;
    }
    return offsets;
  }

 private:
  int64_t count_ = 1;
  int rank_ = 0;
  // tile splits each axis in two, and bytes make one more.
  Axis axes_[2 * KW_MAX_RANK + 1];
};

// Walks the first view's shape, to which the others are broadcast.
template <class... Views>
Walk<1 + sizeof...(Views)> WalkOver(const View& first, const Views&... others) {
  return {first.shape(), {first.strides, others.Broadcast(first.rank)...}};
}

// The strides of an operand that counts positions along one axis.
inline Strides Along(int axis, int64_t step = 1) {
  Strides strides{};
  strides[axis] = step;
  return strides;
}

inline Strides Without(Strides strides, int axis) {
  strides[axis] = 0;
  return strides;
}

template <class... Pointers>
uintptr_t Addresses(Pointers*... pointers) {
  return (reinterpret_cast<uintptr_t>(pointers) | ...);
}

}  // namespace keyway::cuda
