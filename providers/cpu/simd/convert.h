// Converts runs of elements, out of line, so that a kernel need only be compiled for float and
// double. Strides are in bytes, and may be zero or negative. The two runs do not overlap.
#pragma once

#include <cstdint>

#include "keyway/abi/tensor.h"

namespace keyway::cpu {

// `dtype` is f32, f64, f16 or bf16. Whatever is inexact is rounded once, to nearest-even.
void Widen(kw_dtype dtype, const void* from, int64_t stride, float* to, int64_t count);
void Widen(kw_dtype dtype, const void* from, int64_t stride, double* to, int64_t count);
void Narrow(const float* from, kw_dtype dtype, void* to, int64_t stride, int64_t count);
void Narrow(const double* from, kw_dtype dtype, void* to, int64_t stride, int64_t count);

// The same for dense runs.
template <class T>
void Widen(kw_dtype dtype, const void* from, T* to, int64_t count) {
  Widen(dtype, from, KW_BLOCK_BYTES(dtype), to, count);
}
template <class T>
void Narrow(const T* from, kw_dtype dtype, void* to, int64_t count) {
  Narrow(from, dtype, to, KW_BLOCK_BYTES(dtype), count);
}

// The run as dense T: `from` itself if it is that already, or else `buffer`, filled in.
template <class T>
const T* Widened(kw_dtype dtype, const void* from, int64_t stride, T* buffer, int64_t count) {
  if (KW_BLOCK_BYTES(dtype) == sizeof(T) && stride == sizeof(T)) return static_cast<const T*>(from);
  Widen(dtype, from, stride, buffer, count);
  return buffer;
}

// Moves elements of `size` bytes (1, 2, 4 or 8) as they are.
void CopyRun(int64_t size, const void* from, int64_t from_stride, void* to, int64_t to_stride,
             int64_t count);

}  // namespace keyway::cpu
