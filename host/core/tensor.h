// The geometry of tensors. Inside the host, an absent operand is a kw_tensor of dtype KW_NONE.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "core/dims.h"
#include "core/result.h"
#include "keyway/provider.h"

namespace keyway::host {

inline bool Present(const kw_tensor& tensor) { return tensor.dtype != KW_NONE; }
inline Ints Shape(const kw_tensor& tensor) {
  return {tensor.dims, static_cast<size_t>(tensor.rank)};
}
inline Ints Strides(const kw_tensor& tensor) {
  return {tensor.strides, static_cast<size_t>(tensor.rank)};
}

// A contiguous CPU tensor. Fails for a rank, a dim or a size that no tensor can have.
Result<kw_tensor> MakeTensor(kw_dtype dtype, Ints dims, void* data = nullptr);

// Whether a tensor from outside has a geometry that the functions below can trust.
Status CheckGeometry(const kw_tensor& tensor);

// How many strides an axis spans: its dim, or for a block type's last axis, its number of blocks.
inline int64_t Steps(const kw_tensor& tensor, int axis) {
  return axis + 1 == tensor.rank ? tensor.dims[axis] / KW_BLOCK_LENGTH(tensor.dtype)
                                 : tensor.dims[axis];
}

// The size of a dense copy.
int64_t ByteSize(const kw_tensor& tensor);
bool AllEmpty(std::span<const kw_tensor> tensors);

// The alignment that `data` and the strides need: a scalar's size, and 1 for a block type.
inline int64_t Alignment(kw_dtype dtype) {
  return KW_BLOCK_LENGTH(dtype) == 1 ? KW_BLOCK_BYTES(dtype) : 1;
}

// The bytes that a tensor touches lie in [data + low, data + high).
struct Extent {
  int64_t low = 0;
  int64_t high = 0;

  int64_t size() const { return high - low; }
};
Extent ExtentOf(const kw_tensor& tensor);

// The bytes from the first element of one tensor to that of another.
inline int64_t Distance(const kw_tensor& from, const kw_tensor& to) {
  return static_cast<int64_t>(reinterpret_cast<uintptr_t>(to.data) -
                              reinterpret_cast<uintptr_t>(from.data));
}
// Whether the extents of two tensors meet, if the second lies at that distance from the first.
bool Overlap(const kw_tensor& a, const kw_tensor& b, int64_t distance);

// 0, 1, ... up to its rank.
Dims AxesOf(const kw_tensor& tensor);

// Makes the tensor dense, with its axes lying in memory in `order`, outermost first.
void SetDenseStrides(kw_tensor& tensor, Ints order);
void SetContiguousStrides(kw_tensor& tensor);
// Dense, with the last two axes swapped in memory.
void SetTransposedStrides(kw_tensor& tensor);
bool IsContiguous(const kw_tensor& tensor);

// Whether two positions might share memory. False is certain; true is not, for interleaved axes.
bool MayOverlapItself(const kw_tensor& tensor);

// Copies between CPU tensors of one dtype and shape, with any strides and alignment, that do not
// overlap.
void CopyTensor(const kw_tensor& from, const kw_tensor& to);

// Owned bytes, aligned to 64 and not initialized.
class Buffer {
 public:
  static constexpr size_t kAlignment = 64;

  static Result<Buffer> Allocate(size_t size);

  std::byte* data() const { return data_.get(); }
  size_t size() const { return data_ ? size_ : 0; }

 private:
  struct Free {
    void operator()(std::byte* memory) const;
  };

  std::unique_ptr<std::byte, Free> data_;
  size_t size_ = 0;
};

// A tensor, and a share in whatever keeps its memory alive.
struct OwnedTensor {
  // Zeroed memory for a tensor of that dtype, shape and strides.
  static Result<OwnedTensor> Allocate(const kw_tensor& geometry);

  kw_tensor view{};
  std::shared_ptr<const void> owner;
};

}  // namespace keyway::host
