// The macrokernel for a few rows times dense columns, as when a model decodes: each element of c is
// a dot product, and b is read once, where it lies.
#include <algorithm>
#include <array>
#include <utility>

#include "cpu/gemm/blocking.h"
#include "cpu/gemm/layers.h"
#include "cpu/gemm/tile.h"
#include "cpu/simd/merge.h"

namespace keyway::cpu {
namespace {

// Adds up each of four vectors, whose totals become the first four elements of `totals`.
template <class T>
HWY_INLINE void AddAcross(const Vec<T> (&sums)[kDotCols], T* totals) {
  const Vec<T> low = MergeNeighbours(sums[0], sums[1]);
  const Vec<T> high = MergeNeighbours(sums[2], sums[3]);
  if constexpr (kLanes<T> == 2) {
    Store(low, totals);
    Store(high, totals + 2);
  } else {
    Vec<T> all = MergeNeighbours(low, high);
#pragma GCC unroll 2
    for (int lanes = kLanes<T>; lanes > kDotCols; lanes /= 2) all = MergeNeighbours(all, all);
    Store(all, totals);
  }
}

// Computes up to kDotCols columns of kRows rows. S is the type of b.
template <class S, int kRows>
void MultiplyTile(const Product& block, int64_t row, int64_t col, bool prefetch) {
  using T = Compute<S>;
  const int64_t cols = std::min<int64_t>(kDotCols, block.n - col);
  const std::byte* const a = block.a.data + row * block.a.row_stride;
  const int64_t a_stride = block.a.row_stride;
  const int64_t ahead = kDotCols * block.b.col_stride;
  const S* columns[kDotCols];
  Vec<T> sums[kRows][kDotCols];
#pragma GCC unroll 4
  for (int j = 0; j < kDotCols; ++j) {
    const int64_t present = col + std::min<int64_t>(j, cols - 1);
    columns[j] = reinterpret_cast<const S*>(block.b.data + present * block.b.col_stride);
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) sums[i][j] = hn::Zero(Tag<T>());
  }

  Sweep<T>(block.k, [&](int64_t at, auto part) KEYWAY_INLINE {
    if (prefetch) {
#pragma GCC unroll 4
      for (const S* column : columns)
        __builtin_prefetch(reinterpret_cast<const std::byte*>(column + at) + ahead, 0, 2);
    }
    Vec<T> rows[kRows];
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      rows[i] = Held(Load(reinterpret_cast<const T*>(a + i * a_stride) + at, part));
    }
#pragma GCC unroll 4
    for (int j = 0; j < kDotCols; ++j) {
      const Vec<T> column = Held(Load(columns[j] + at, part));
#pragma GCC unroll 6
      for (int i = 0; i < kRows; ++i) sums[i][j] = hn::MulAdd(rows[i], column, sums[i][j]);
    }
  });

  alignas(64) T totals[kRows][std::max<int64_t>(kDotCols, kLanes<T>)];
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) AddAcross<T>(sums[i], totals[i]);
  const hn::CappedTag<T, kDotCols> d;
  const auto alpha = hn::Set(d, static_cast<T>(block.alpha));
  const bool accumulate = block.accumulate || block.bias.data != nullptr;
  const auto finish = [=](const T* total, T* c, auto part) KEYWAY_INLINE {
    const auto start = accumulate ? LoadLanes(d, c, part) : hn::Zero(d);
    StoreLanes(hn::MulAdd(hn::Load(d, total), alpha, start), d, c, part);
  };
  for (int i = 0; i < kRows; ++i) {
    T* const c = reinterpret_cast<T*>(block.c.data + (row + i) * block.c.row_stride) + col;
    constexpr int64_t kStep = hn::MaxLanes(d);
    int64_t j = 0;
    for (; j + kStep <= cols; j += kStep) finish(totals[i] + j, c + j, Whole());
    if (j < cols) finish(totals[i] + j, c + j, Part{cols - j});
  }
}

// By rows - 1.
template <class S>
constexpr auto kMicrokernels = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
  return std::array{&MultiplyTile<S, kIndex + 1>...};
}
(std::make_integer_sequence<int, kDotRows>());

}  // namespace

template <class T>
void MultiplyDots(const Product& block, bool prefetch) {
  const auto& microkernels = DispatchComputedIn<T>(
      block.b.dtype, []<class S>() -> auto& { return kMicrokernels<S>; });
  if (block.bias.data != nullptr) {
    WidenMatrix(block.m, block.n, block.bias, block.c.as<T>(),
                block.c.row_stride / int64_t{sizeof(T)});
  }
  const int64_t rows = block.m <= kDotRows ? block.m : CeilDiv(block.m, CeilDiv(block.m, kDotRows));
  for (int64_t col = 0; col < block.n; col += kDotCols) {
    for (int64_t row = 0; row < block.m; row += rows) {
      microkernels[std::min(rows, block.m - row) - 1](block, row, col, prefetch && row == 0);
    }
  }
}

template void MultiplyDots<float>(const Product&, bool);
template void MultiplyDots<double>(const Product&, bool);

}  // namespace keyway::cpu
