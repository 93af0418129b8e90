// A tensor's description by value, from which kernels cut the parts that they hand to each other.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>

#include "keyway/provider.hpp"

namespace keyway::cuda {

// In bytes, by axis.
using Strides = std::array<int64_t, KW_MAX_RANK>;

struct View {
  View() = default;
  // An absent operand gives a view of rank 0 with no data.
  View(kw::Tensor tensor) {  // NOLINT(google-explicit-constructor)
    if (!tensor) return;
    data = tensor.data();
    dtype = tensor.dtype();
    rank = tensor.rank();
    std::copy_n(tensor.raw()->dims, rank, dims.begin());
    std::copy_n(tensor.raw()->strides, rank, strides.begin());
  }
  // A contiguous one.
  View(void* memory, kw_dtype type, std::span<const int64_t> shape)
      : data(static_cast<std::byte*>(memory)), dtype(type), rank(static_cast<int>(shape.size())) {
    int64_t stride = item_size();
    for (int axis = rank - 1; axis >= 0; --axis) {
      dims[axis] = shape[axis];
      strides[axis] = stride;
      stride *= axis == rank - 1 ? shape[axis] / KW_BLOCK_LENGTH(type) : shape[axis];
    }
  }
  View(void* memory, kw_dtype type, std::initializer_list<int64_t> shape)
      : View(memory, type, std::span(shape.begin(), shape.size())) {}

  int64_t item_size() const { return KW_BLOCK_BYTES(dtype); }
  std::span<const int64_t> shape() const { return {dims.data(), static_cast<size_t>(rank)}; }
  int64_t numel() const {
    int64_t count = 1;
    for (const int64_t length : shape()) count *= length;
    return count;
  }

  // Of the last axis, which a scalar has one element of.
  int64_t row_length() const { return rank > 0 ? dims[rank - 1] : 1; }
  int64_t row_step() const { return rank > 0 ? strides[rank - 1] : 0; }

  // The first element of each row.
  View Rows() const {
    View rows = *this;
    rows.rank = std::max(rank - 1, 0);
    return rows;
  }

  // `length` positions of an axis, `step` apart from `start` on.
  View Slice(int axis, int64_t start, int64_t length, int64_t step = 1) const {
    View slice = *this;
    slice.data += start * strides[axis];
    slice.dims[axis] = length;
    slice.strides[axis] *= step;
    return slice;
  }

  // The strides with which it is broadcast to a shape of that rank.
  Strides Broadcast(int wanted) const {
    Strides broadcast{};
    for (int axis = 0; axis < rank; ++axis) {
      if (dims[axis] != 1) broadcast[axis + wanted - rank] = strides[axis];
    }
    return broadcast;
  }

  std::byte* data = nullptr;
  kw_dtype dtype = KW_NONE;
  int rank = 0;
  std::array<int64_t, KW_MAX_RANK> dims{};
  Strides strides{};
};

}  // namespace keyway::cuda
