// The general macrokernels: one that prefetches as it goes, and a leaner one for cached operands.
#include <algorithm>
#include <utility>

#include "cpu/gemm/layers.h"
#include "cpu/gemm/microkernel.h"

namespace keyway::cpu {
namespace {

// The rows that use a panel while it is in the first-level cache. More would write to more pages of
// c than the CPU's prefetchers follow.
constexpr int64_t kCachedBand = 24;
// A tile of one vector needs more rows than usual to keep the FMA units busy.
constexpr int kTallRows = 8;

// What a band of a block adds to its sums. Strides are in bytes.
struct Addend {
  const std::byte* first;
  int64_t row_stride;
  int64_t panel_stride;
};

// `spread` has room for a panel's width of each row.
template <class T>
HWY_INLINE Addend AddendOf(const Product& block, int64_t row, int64_t rows, T* spread) {
  constexpr int64_t kPanelBytes = kPanelWidth<T> * sizeof(T);
  const Matrix& bias = block.bias;
  std::byte* const c = block.c.data + row * block.c.row_stride;
  if (bias.data == nullptr) {
    if (!block.accumulate) return {reinterpret_cast<const std::byte*>(kRowOfZeros<T>), 0, 0};
  } else if (bias.dtype == kDType<T> && bias.col_stride == sizeof(T)) {
    return {bias.data + row * bias.row_stride, bias.row_stride, kPanelBytes};
  } else if (bias.col_stride == 0) {
    WidenMatrix(rows, kPanelWidth<T>, bias.From(row, 0), spread, kPanelWidth<T>);
    return {reinterpret_cast<const std::byte*>(spread), kPanelBytes, 0};
  } else {
    WidenMatrix(rows, block.n, bias.From(row, 0), reinterpret_cast<T*>(c),
                block.c.row_stride / int64_t{sizeof(T)});
  }
  return {c, block.c.row_stride, kPanelBytes};
}

// Points `tile` at the top of each panel's part of a band in turn, and calls compute(col).
template <class T, class Compute>
HWY_INLINE void ForEachPanel(const Product& block, int64_t row, int64_t rows, TileOperands<T>& tile,
                             Compute compute) {
  constexpr int64_t kWidth = kPanelWidth<T>;
  alignas(64) T spread[kCachedBand * kWidth];
  Addend addend = AddendOf(block, row, rows, spread);
  tile.addend_row_stride = addend.row_stride;
  tile.b = block.b.data;
  for (int64_t col = 0; col < block.n; col += kWidth) {
    tile.a = block.a.data + row * tile.a_row_stride;
    tile.c = block.c.data + row * tile.c_row_stride + col * sizeof(T);
    tile.addend = addend.first;
    tile.cols = std::min(kWidth, block.n - col);
    compute(col);
    tile.b += block.b.panel_stride != 0 ? block.b.panel_stride : kWidth * block.b.col_stride;
    addend.first += addend.panel_stride;
  }
}

// Goes down these many rows of one panel, from where `tile` points.
template <class T>
HWY_INLINE void MultiplyDown(TileOperands<T>& tile, int64_t left) {
  for (;;) {
    int64_t rows = StripRows(left);
    if (tile.cols <= kLanes<T> && left >= kTallRows) {
      tile.count = left / kTallRows;
      rows = kTallRows;
      MultiplyTile<T, kTallRows, 1>(tile);
    } else {
      tile.count = rows == kTileRows && left % kTileRows == 0 ? left / kTileRows : 1;
      kPanelKernels<T>[PanelKernelIndex<T>(rows, tile.cols)](tile);
    }
    rows *= tile.count;
    if ((left -= rows) == 0) return;
    tile.a += rows * tile.a_row_stride;
    tile.c += rows * tile.c_row_stride;
    tile.addend += rows * tile.addend_row_stride;
  }
}

}  // namespace

template <class T>
void MultiplyCached(const Product& first, const Repeats& repeats) {
  Product block = first;
  TileOperands<T> tile(block);
  for (int64_t i = 0; i < repeats.count; ++i, repeats.Advance(block)) {
    for (int64_t row = 0, rows = 0; row < block.m; row += rows) {
      // The last band gets enough rows for StripRows() to share out.
      const int64_t left = block.m - row;
      rows = left <= kCachedBand ? left : kCachedBand - (left <= kCachedBand + 2 ? kTileRows : 0);
      ForEachPanel(block, row, rows, tile,
                   [&](int64_t) KEYWAY_INLINE { MultiplyDown(tile, rows); });
    }
  }
}

// A strip of a stays in the first-level cache while the panels pass it from the second.
template <class T>
void MultiplyPanels(const Product& block, const Fetching& fetching) {
  if (fetching.b_ahead == 0 && block.b.dtype == kDType<T>) return MultiplyCached<T>(block, {});
  const auto& microkernels = DispatchComputedIn<T>(
      block.b.dtype, []<class S>() -> auto& { return kPanelKernels<S>; });
  const bool woven = fetching.strands > 1 && block.k % fetching.strands == 0;
  const bool regular = !woven && fetching.b_ahead == kNearPrefetchBytes &&
                       block.b.dtype == kDType<T> && block.a.col_stride == sizeof(T) &&
                       block.b.row_stride == kPanelWidth<T> * sizeof(T);
  // Shallow tiles follow each other closely enough for the CPU's own prefetchers.
  const bool deep = !woven && block.k >= 16 * kTileRows, fetches_c = deep && fetching.c;
  const int64_t tiles = CeilDiv(block.m, kTileRows) * CeilDiv(block.n, kPanelWidth<T>);
  const bool many_runs = fetching.later.count > tiles && fetching.later.count <= kTileRows * tiles;
  const int64_t pieces = fetches_c || (deep && many_runs) ? kTileRows : 1;

  TileOperands<T> tile(block);
  const int64_t steps = pieces == 1 ? block.k : block.k / kTileRows / kUnroll * kUnroll;
  Bursts bursts{pieces, steps, steps * tile.a_col_stride, steps * tile.b_row_stride,
                fetching.b_ahead};
  if (woven) {
    // Each burst takes the next step of every strand.
    bursts.count = block.k / fetching.strands;
    bursts.steps = fetching.strands;
    bursts.a_stride = std::exchange(tile.a_col_stride, bursts.count * tile.a_col_stride);
    bursts.b_stride = std::exchange(tile.b_row_stride, bursts.count * tile.b_row_stride);
  }
  tile.bursts = &bursts;
  std::ranges::fill(bursts.later, Piece{block.a.data, 0});
  Lookahead lookahead(fetching.later, tiles * pieces, regular ? steps / kUnroll : steps);

  for (int64_t row = 0, rows = 0; row < block.m; row += rows) {
    rows = StripRows(block.m - row);
    ForEachPanel(block, row, rows, tile, [&](int64_t col) KEYWAY_INLINE {
      constexpr int64_t kColsOfC = kRowOfC / sizeof(T);
      const std::byte* const next_c = col + kColsOfC < block.n
                                          ? tile.c + kRowOfC
                                          : tile.c - col * sizeof(T) + rows * tile.c_row_stride;
      bursts.next_c = fetches_c && col % kColsOfC == 0 ? next_c : nullptr;
      for (int i = 0; !lookahead.empty() && i < pieces; ++i) {
        bursts.later[i] = lookahead.Next(block.a.data);
      }
      if (regular && rows == kTileRows && tile.cols == kPanelWidth<T>) {
        MultiplyTile<T, kTileRows, kTileVectors, true>(tile);
      } else {
        microkernels[PanelKernelIndex<T>(rows, tile.cols)](tile);
      }
    });
  }
}

template void MultiplyPanels<float>(const Product&, const Fetching&);
template void MultiplyPanels<double>(const Product&, const Fetching&);
template void MultiplyCached<float>(const Product&, const Repeats&);
template void MultiplyCached<double>(const Product&, const Repeats&);

}  // namespace keyway::cpu
