// Products with weights that must be decoded first. That is done a tile at a time, so the weights
// cross the memory bus only in their small form.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/gemm/blocking.h"
#include "cpu/gemm/layers.h"

namespace keyway::cpu {

class DecodedGemm {
 public:
  // Tiles start at multiples of this along k, which every block length divides.
  static constexpr int64_t kDepthUnit = 256;

  // For products of up to this size.
  DecodedGemm(kw::Workspace& workspace, int64_t m, int64_t n, int64_t k)
      : tile_(workspace.TakePerWorker<float>(std::min(n, kTileCols) * std::min(k, 2 * kDepthUnit))),
        gemm_(workspace.TakePerWorker<float>(GemmScratch<float>(m, std::min(n, kTileCols), k))) {}

  // Computes product.c, which is rows of float, on the calling thread. In the place of product.b,
  // decode(col, first, count, values) gives `count` terms of one column.
  template <class Decode>
  void Multiply(const Product& product, int worker, Decode decode) const {
    // A few rows read a tile where it lies, so it should stay in the first-level cache.
    const bool few = product.m <= kFewRows;
    const int64_t width = few ? 16 : kTileCols, depth = few ? 2 * kDepthUnit : kDepthUnit;
    float* const tile = tile_[worker];
    for (int64_t col = 0; col < product.n; col += width) {
      Product step{
          .m = product.m, .n = std::min(width, product.n - col), .c = product.c.From(0, col)};
      // With no terms at all, one step still writes the zeros.
      for (int64_t first = 0; first == 0 || first < product.k; first += depth) {
        step.k = std::min(depth, product.k - first);
        for (int64_t j = 0; j < step.n; ++j) decode(col + j, first, step.k, tile + j * step.k);
        step.a = product.a.From(0, first);
        step.b = RowMajor(tile, step.k).Transposed();
        step.accumulate = first > 0;
        Gemm(step, gemm_[worker]);
      }
    }
  }

 private:
  static constexpr int64_t kTileCols = 256;

  kw::PerWorker<float> tile_;
  kw::PerWorker<float> gemm_;
};

}  // namespace keyway::cpu
