// Matrix products by cuBLASLt.
#pragma once

#include "cuda/view.h"

namespace keyway::cuda {

// Strides are in bytes. Rows or columns are dense, and do not overlap.
struct Matrix {
  std::byte* data;
  kw_dtype dtype;
  int64_t rows, columns;
  int64_t row_stride, column_stride;
  int64_t batch_stride = 0;

  bool row_major() const {
    const int64_t size = KW_BLOCK_BYTES(dtype);
    return (columns == 1 || column_stride == size) && (rows == 1 || row_stride >= columns * size);
  }
  Matrix Transposed() const {
    return {data, dtype, columns, rows, column_stride, row_stride, batch_stride};
  }
};

// The last two axes of a view. A vector is one row.
inline Matrix MatrixOf(const View& view) {
  const View rows = view.Rows();
  return {view.data,         view.dtype,      rows.row_length(),
          view.row_length(), rows.row_step(), view.row_step()};
}

// c = a b + bias, `batch` times. c is row-major, and f32 or of the factors' dtype. No size is zero.
struct Product {
  Matrix c, a, b;
  // A dense row of c's dtype, or null.
  const void* bias = nullptr;
  // Adds to what c holds.
  bool accumulates = false;
  int64_t batch = 1;
  // Lets tensor cores round f32 factors to 11 bits.
  bool tf32 = false;
};

// Made during prepare, it loads the library, so that a run can be captured as a CUDA graph.
class Gemm {
 public:
  // `multiplications` bounds those of any one product, and decides how much workspace it may use.
  Gemm(kw::Call call, kw::Workspace& workspace, double multiplications);

  kw_status operator()(const Product& product) const;

 private:
  kw::Call call_;
  size_t workspace_size_;
  void* workspace_;
};

}  // namespace keyway::cuda
