// The general macrokernel, and its microkernels: a few rows of a, times one panel of b.
#include <algorithm>
#include <array>
#include <utility>

#include "cpu/gemm/blocking.h"
#include "cpu/gemm/layers.h"

namespace keyway::cpu {
namespace {

// Strides are in bytes.
template <class T>
struct TileOperands {
  int64_t depth;
  const std::byte* a;
  int64_t a_row_stride;
  int64_t a_col_stride;
  const std::byte* b;
  int64_t b_row_stride;
  std::byte* c;
  int64_t c_row_stride;
  // How far ahead of b to prefetch, or zero for no prefetching at all.
  int64_t b_ahead;
  // What a later tile will read, to be brought to the second-level cache a little at each step.
  const std::byte* later;
  int64_t later_step;
  // The lanes of the last vector that lie in c.
  int64_t last_lanes;
  T alpha;
  bool accumulate;
};

template <int64_t kBytes>
HWY_INLINE void Prefetch(const std::byte* first) {
#pragma GCC unroll 4
  for (int64_t line = 0; line < kBytes; line += 64) __builtin_prefetch(first + line);
}

// S is the type of b.
template <class S, int kRows, int kVectors>
void MultiplyTile(const TileOperands<Compute<S>>& tile) {
  using T = Compute<S>;
  Vec<T> sums[kRows][kVectors];
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::Zero(Tag<T>());
  }

  const std::byte* a = tile.a;
  const std::byte* b = tile.b;
  const auto step = [&]() KEYWAY_INLINE {
    Vec<T> row[kVectors];
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) row[j] = Load(reinterpret_cast<const S*>(b) + j * kLanes<T>);
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      const Vec<T> factor = Splat(*reinterpret_cast<const T*>(a + i * tile.a_row_stride));
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::MulAdd(factor, row[j], sums[i][j]);
    }
    a += tile.a_col_stride;
    b += tile.b_row_stride;
  };
  int64_t steps = tile.depth;
  if (!kIsHalf<S> && tile.b_ahead == 0) {
    do {
      step();
    } while (--steps != 0);
  } else {
    for (int i = 0; i < kRows; ++i)
      Prefetch<kVectors * sizeof(Vec<T>)>(tile.c + i * tile.c_row_stride);
    const std::byte* later = tile.later;
    const auto fetch_later = [&](int64_t steps_covered) KEYWAY_INLINE {
      __builtin_prefetch(later, 0, 2);
      later += steps_covered * tile.later_step;
    };
    const auto fetch_and_step = [&]() KEYWAY_INLINE {
      Prefetch<kVectors * kLanes<T> * sizeof(S)>(b + tile.b_ahead);
      step();
    };
    // With half the sums to a step, the loop's own instructions would starve the FMA units.
    if constexpr (kVectorRegisters == 16 && kRows * kVectors == kTileRows * kTileVectors) {
      for (; steps >= 4; steps -= 4) {
        fetch_later(4);
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) fetch_and_step();
      }
    }
    for (; steps != 0; --steps) {
      fetch_later(1);
      fetch_and_step();
    }
  }

  const Vec<T> alpha = Splat(tile.alpha);
  const Part last{tile.last_lanes};
  const bool accumulate = tile.accumulate;
  const int64_t c_row_stride = tile.c_row_stride;
  std::byte* c = tile.c;
  const auto finish = [=](Vec<T> sum, T* to, auto part) KEYWAY_INLINE {
    Store(accumulate ? hn::MulAdd(sum, alpha, Load(to, part)) : sum * alpha, to, part);
  };
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i, c += c_row_stride) {
    T* to = reinterpret_cast<T*>(c);
#pragma GCC unroll 3
    for (int j = 0; j + 1 < kVectors; ++j, to += kLanes<T>) finish(sums[i][j], to, Whole());
    if (kHasMaskedAccess<uint8_t> || last.count < kLanes<T>) {
      finish(sums[i][kVectors - 1], to, last);
    } else {
      finish(sums[i][kVectors - 1], to, Whole());
    }
  }
}

// By (rows - 1) * kTileVectors + vectors - 1.
template <class S>
constexpr auto kPanelKernels = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
  return std::array{&MultiplyTile < S, kIndex / kTileVectors + 1,
                    kIsHalf<S> ? kTileVectors : kIndex % kTileVectors + 1 > ...};
}
(std::make_integer_sequence<int, kTileRows * kTileVectors>());

}  // namespace

// A strip of a stays in the first-level cache while the panels pass it from the second.
template <class T>
void MultiplyPanels(const Product& block, bool prefetch, const std::byte* next_b) {
  const auto& microkernels = DispatchFactor<T>(
      block.b.dtype, []<class S>() -> auto& { return kPanelKernels<S>; });
  const int64_t ahead = next_b && block.m > 3 * kTileRows ? kNearPrefetchBytes : kPrefetchBytes;
  TileOperands<T> tile{.depth = block.k,
                       .a_row_stride = block.a.row_stride,
                       .a_col_stride = block.a.col_stride,
                       .b_row_stride = block.b.row_stride,
                       .c_row_stride = block.c.row_stride,
                       .b_ahead = prefetch ? std::min(ahead, block.b.panel_stride) : 0,
                       .alpha = static_cast<T>(block.alpha),
                       .accumulate = block.accumulate || block.bias.data != nullptr};
  // The strips share out the fetching of the next block.
  const int64_t share = CeilDiv(block.b.row_stride, CeilDiv(block.m, kTileRows));
  tile.later_step = next_b ? std::min<int64_t>(share, 64) : tile.a_col_stride;
  for (int64_t row = 0, rows = 0, fetched = 0; row < block.m; row += rows) {
    // Two middling strips keep the FMA units busier than a full one and a sliver.
    const int64_t left = block.m - row;
    rows = left <= kTileRows ? left : left <= kTileRows + 2 ? left / 2 : kTileRows;
    tile.a = block.a.data + row * block.a.row_stride;
    tile.b = block.b.data;
    tile.c = block.c.data + row * block.c.row_stride;
    if (block.bias.data != nullptr) {
      WidenMatrix(rows, block.n, block.bias.From(row, 0), reinterpret_cast<T*>(tile.c),
                  tile.c_row_stride / int64_t{sizeof(T)});
    }
    for (int64_t col = 0; col < block.n; col += kPanelWidth<T>) {
      const int64_t cols = std::min(kPanelWidth<T>, block.n - col);
      const int64_t whole_vectors = (cols - 1) / kLanes<T>;
      // Failing that, each tile of a strip fetches one row of the next.
      tile.later = next_b ? next_b + (tile.b - block.b.data) + fetched
                          : tile.a + (rows + col / kPanelWidth<T> % kTileRows) * tile.a_row_stride;
      tile.last_lanes = cols - whole_vectors * kLanes<T>;
      microkernels[(rows - 1) * kTileVectors + whole_vectors](tile);
      tile.b += block.b.panel_stride;
      tile.c += kPanelWidth<T> * sizeof(T);
    }
    fetched += tile.later_step * block.k;
  }
}

template void MultiplyPanels<float>(const Product&, bool, const std::byte*);
template void MultiplyPanels<double>(const Product&, bool, const std::byte*);

}  // namespace keyway::cpu
