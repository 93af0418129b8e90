// Products with weights in another dtype than x: qmatmul, and linear's mixed keys. A few rows read
// the weights as they are. For many, a slab at a time is decoded into the workspace for cuBLASLt.
#include <optional>

#include "cuda/gemm.h"
#include "cuda/primitives.h"
#include "cuda/runtime.h"
#include "keyway/cpp/scalar.hpp"

namespace keyway::cuda {
namespace {

constexpr int64_t kFewRows = 8;
constexpr int64_t kSlabBytes = 128 << 20;

// The operands as matrices, and room for them in the dtype of the factors.
template <kw_dtype kFactors>
struct Widened {
  Widened(kw::Call call, kw::Workspace& workspace) : w(call.input(1)) {
    const int64_t rows = View(call.input(0)).Rows().numel(), n = w.dims[0], k = w.dims[1];
    x = {call.input(0).data(), call.input(0).dtype(), {rows, k}};
    y = {call.output().data(), call.output().dtype(), {rows, n}};
    if (call.input_count() > 2) bias = call.input(2);
    if (rows <= kFewRows || k == 0) return;

    const auto take = [&](kw_dtype dtype, int64_t height, int64_t width) {
      const int64_t bytes = height * width * KW_BLOCK_BYTES(dtype);
      return View(TakeForLibrary(workspace, bytes), dtype, {height, width});
    };
    const int64_t slab_rows = CeilDiv(kSlabBytes / KW_BLOCK_BYTES(kFactors), 256 * k) * 256;
    slab = take(kFactors, std::min(n, slab_rows), k);
    factor = x.dtype == kFactors ? x : take(kFactors, rows, k);
    sums = y.dtype == kFactors || y.dtype == KW_F32 ? y : take(KW_F32, rows, n);
    gemm.emplace(call, workspace, static_cast<double>(rows * n) * k);
  }

  View w, x, y, bias;
  View slab, factor, sums;
  std::optional<Gemm> gemm;
};

template <kw_dtype kFactors>
kw_status MultiplyWidened(kw::Call call, const Widened<kFactors>& s) {
  const bool blocks = kw::IsBlock(s.w.dtype);
  if (!s.gemm) {
    blocks ? MultiplyBlocks(call, s.y, s.x, s.w, kFactors == KW_F32)
           : MultiplyFloats(call, s.y, s.x, s.w, s.bias);
    return KW_OK;
  }
  if (s.factor.dtype != s.x.dtype) CastFloats(call, s.factor, s.x);
  for (int64_t first = 0, n = s.w.dims[0]; first < n; first += s.slab.dims[0]) {
    const int64_t count = std::min(s.slab.dims[0], n - first);
    const View slab = s.slab.Slice(0, 0, count);
    (blocks ? Decode : CastFloats)(call, slab, s.w.Slice(0, first, count));
    const Product product{MatrixOf(s.sums.Slice(1, first, count)), MatrixOf(s.factor),
                          MatrixOf(slab).Transposed(),
                          s.bias.data != nullptr ? s.bias.Slice(0, first, count).data : nullptr};
    if (const kw_status status = (*s.gemm)(product)) return status;
  }
  if (s.sums.dtype != s.y.dtype) CastFloats(call, s.y, s.sums);
  return KW_OK;
}

KEYWAY_KERNELS(Kernel<MultiplyWidened<KW_F32>>("product_exact"),
               Kernel<MultiplyWidened<KW_BF16>>("product_rounded"));

}  // namespace
}  // namespace keyway::cuda
