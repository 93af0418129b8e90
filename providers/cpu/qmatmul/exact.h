// qmatmul in f32: rows of w are decoded a few at a time, and multiplied as any floats are.
#pragma once

#include <algorithm>

#include "common/product_batch.h"
#include "cpu/blocks/codec.h"
#include "cpu/gemm/layers.h"
#include "cpu/simd/convert.h"

namespace keyway::cpu {

class ExactProduct {
 public:
  // Makes room for `rows` rows of x.
  ExactProduct(kw::Call call, kw::Workspace& workspace, int64_t rows)
      : m_(rows),
        n_(call.input(1).dim(0)),
        k_(call.input(1).dim(1)),
        // As few as stay in the cache, but enough to pay for reading x again.
        tile_(std::min<int64_t>(n_, m_ <= 4    ? 4
                                    : m_ <= 32 ? 16
                                               : 128)),
        wide_x_(workspace.Take<float>(call.input(0).dtype() == KW_F32 ? 0 : m_ * k_)),
        decoded_(workspace.TakePerWorker<float>(tile_ * k_)),
        gemm_(workspace.TakePerWorker<float>(GemmScratch<float>(m_, tile_, k_))) {}
  ExactProduct(kw::Call call, kw::Workspace& workspace)
      : ExactProduct(call, workspace, ProductBatch::MostRows(call)) {}

  void Run(kw::Call call) const {
    constexpr int64_t kTaskWork = 1 << 20;
    const kw::Tensor x = call.input(0), w = call.input(1);
    const Matrix a =
        RowMajor(Widened(x.dtype(), x.data(), KW_BLOCK_BYTES(x.dtype()), wide_x_, m_ * k_), k_);
    const Decoder decode = DecoderOf(w.dtype());
    const int64_t grain = tile_ * CeilDiv(kTaskWork, tile_ * (m_ + 8) * (k_ + 8));
    call.ForRanges(n_, grain, [&](int64_t begin, int64_t end, int worker) {
      float* const decoded = decoded_[worker];
      for (int64_t first = begin; first < end; first += tile_) {
        const int64_t rows = std::min(tile_, end - first);
        for (int64_t r = 0; r < rows; ++r) {
          decode(w.at(first + r), k_ / KW_BLOCK_LENGTH(w.dtype()), decoded + r * k_);
        }
        Gemm({m_, rows, k_, a, RowMajor(decoded, k_).Transposed(), Dense(call.output(), first, n_)},
             gemm_[worker]);
      }
    });
  }

 private:
  int64_t m_;
  int64_t n_;
  int64_t k_;
  int64_t tile_;
  float* wide_x_;
  kw::PerWorker<float> decoded_;
  kw::PerWorker<float> gemm_;
};

}  // namespace keyway::cpu
