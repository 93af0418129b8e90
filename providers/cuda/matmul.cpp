// matmul and linear, where both factors have one dtype.
#include "cuda/gemm.h"
#include "cuda/primitives.h"
#include "cuda/runtime.h"

namespace keyway::cuda {
namespace {

struct MatmulScratch {
  MatmulScratch(kw::Call call, kw::Workspace& workspace)
      : gemm(call, workspace, static_cast<double>(call.output().numel()) * call.input(0).dim(-1)) {}

  Gemm gemm;
};

// Takes the batch's innermost axis into the rows of a and c, if its products share b and their rows
// follow each other evenly.
void FoldIntoRows(Walk<3>& batch, Product& product) {
  const auto [length, strides] = batch.inner();
  Matrix a = product.a;
  if (a.rows == 1) a.row_stride = strides[1];
  const bool even = strides[1] == a.rows * a.row_stride;
  a.rows *= length;
  if (length == 1 || strides[2] != 0 || !even || !a.row_major()) return;
  product.a = a;
  product.c.rows = a.rows;
  batch.Pop();
}

// cuBLASLt's kernels for thin or unaligned matrices round the sum, and add a bias in a second pass.
bool AddsBiasInF32(const Product& product) {
  const auto tiled = [](const Matrix& m) {
    const int64_t pitch = m.row_major() ? m.row_stride : m.column_stride;
    return std::min(m.rows, m.columns) >= 64 && (m.rows | m.columns) % 8 == 0 &&
           (Addresses(m.data) | pitch) % 16 == 0;
  };
  return product.c.dtype == KW_F32 || (tiled(product.a) && tiled(product.b) && tiled(product.c));
}

template <bool kLinear, bool kTf32>
kw_status Multiply(kw::Call call, const MatmulScratch& scratch) {
  const View a = call.input(0), b = call.input(1), c = call.output();
  const View bias = kLinear ? call.input(2) : kw::Tensor();
  if (a.row_length() == 0) {
    bias.data != nullptr ? Copy(call, c, bias) : Fill(call, c);
    return KW_OK;
  }

  Product product{MatrixOf(c), MatrixOf(a), kLinear ? MatrixOf(b).Transposed() : MatrixOf(b)};
  product.c.column_stride = c.item_size();
  product.c.row_stride = c.row_length() * c.item_size();
  product.tf32 = kTf32;
  Walk<3> batch = WalkOver(c.Rows().Rows(), a.Rows().Rows(), b.Rows().Rows());
  FoldIntoRows(batch, product);
  if (bias.data != nullptr && !AddsBiasInF32(product)) {
    Copy(call, c, bias);
    product.accumulates = true;
  } else {
    product.bias = bias.data;
  }

  // cuBLASLt takes one axis of the batch, if it runs forward and fits a grid.
  constexpr int64_t kLargestBatch = 65535;
  const auto [inner, strides] =
      std::ranges::min(batch.inner().strides) >= 0 ? batch.Pop() : Walk<3>::Axis{1, {}};
  product.c.batch_stride = strides[0];
  product.a.batch_stride = strides[1];
  product.b.batch_stride = strides[2];
  for (int64_t outer = 0; outer < batch.count(); ++outer) {
    const Walk<3>::Offsets at = batch[outer];
    for (int64_t first = 0; first < inner; first += kLargestBatch) {
      product.batch = std::min(kLargestBatch, inner - first);
      product.c.data = c.data + at[0] + first * strides[0];
      product.a.data = a.data + at[1] + first * strides[1];
      product.b.data = b.data + at[2] + first * strides[2];
      if (const kw_status status = scratch.gemm(product)) return status;
    }
  }
  return KW_OK;
}

KEYWAY_KERNELS(Kernel<Multiply<false, false>>("matmul"), Kernel<Multiply<true, false>>("linear"),
               Kernel<Multiply<false, true>>("matmul_tf32"),
               Kernel<Multiply<true, true>>("linear_tf32"));

}  // namespace
}  // namespace keyway::cuda
