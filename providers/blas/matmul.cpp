// matmul and linear, by tiles of the output.
#include <algorithm>

#include "blas/gemm.h"
#include "common/product_batch.h"
#include "common/registry.h"

namespace keyway::blas {
namespace {

// Large enough that packing the factors again for each tile costs little.
constexpr int64_t kTile = 512;

template <class T, bool kLinear>
void Multiply(kw::Call call) {
  constexpr int64_t kSize = sizeof(T);
  const kw::Tensor a = call.input(0), b = call.input(1);
  const kw::Tensor bias = kLinear ? call.input(2) : kw::Tensor();
  const ProductBatch batch(call);
  const int64_t m = batch.rows(), n = call.output().dim(-1), k = a.dim(-1);
  const int64_t across = (n - 1) / kTile + 1, tiles = ((m - 1) / kTile + 1) * across;
  const double work = static_cast<double>(k + 8) * (std::min(m, kTile) + 8) * std::min(n, kTile);
  ForEachTask(call, batch.size() * tiles, work, [&](int64_t task, int) {
    const ProductBatch::Item item = batch[task / tiles];
    const int64_t row = task % tiles / across * kTile, col = task % across * kTile;
    const auto matrix = [&](std::byte* data, int64_t row_stride, int64_t col_stride) {
      return Matrix<T>{reinterpret_cast<T*>(data), row_stride / kSize, col_stride / kSize};
    };
    Gemm<T>({std::min(kTile, m - row), std::min(kTile, n - col), k,
             matrix(item.a, batch.row_stride(), a.stride(-1)).From(row, 0),
             matrix(item.b, b.stride(kLinear ? -1 : -2), b.stride(kLinear ? -2 : -1)).From(0, col),
             matrix(item.c, n * kSize, kSize).From(row, col),
             bias ? matrix(bias.at(col), 0, bias.stride(0)) : Matrix<T>()});
  });
}

KEYWAY_KERNELS(kw::Kernel<Multiply<float, false>>("matmul_f32"),
               kw::Kernel<Multiply<double, false>>("matmul_f64"),
               kw::Kernel<Multiply<float, true>>("linear_f32"),
               kw::Kernel<Multiply<double, true>>("linear_f64"));

}  // namespace
}  // namespace keyway::blas
