// Ops that are a few strided copies each.
#include <algorithm>
#include <cstring>

#include "common/registry.h"
#include "cpu/movement/copy.h"
#include "cpu/movement/unit.h"
#include "cpu/simd/loop.h"

namespace keyway::cpu {
namespace {

void Contiguize(kw::Call call) { Copy(call, call.output(), call.input(0)); }

void Flip(kw::Call call) {
  View x = call.input(0);
  for (const int64_t axis : call.attr(0).ints()) {
    x = x.Slice(x.axis(axis), x.dim(axis) - 1, x.dim(axis), -1);
  }
  Copy(call, call.output(), x);
}

void Roll(kw::Call call) {
  const View x = call.input(0), y = call.output();
  const int axis = x.axis(call.attr(1).integer());
  const int64_t n = x.dim(axis), shift = (call.attr(0).integer() % n + n) % n;
  ForSlabs(call, y, axis, [&](const Slab& slab) {
    const View to = slab(y), from = slab(x);
    Copy(call, to.Slice(axis, shift, n - shift), from.Slice(axis, 0, n - shift));
    Copy(call, to.Slice(axis, 0, shift), from.Slice(axis, n - shift, shift));
  });
}

void Concat(kw::Call call) {
  const View y = call.output();
  const int axis = y.axis(call.attr(0).integer());
  ForSlabs(call, y, axis, [&](const Slab& slab) {
    const View to = slab(y);
    int64_t start = 0;
    for (int i = 0; i < call.input_count(); ++i) {
      const View part = slab(call.input(i));
      Copy(call, to.Slice(axis, start, part.dim(axis)), part);
      start += part.dim(axis);
    }
  });
}

// Splits each axis that repeats into copies, over which x stands still, and elements.
void TileInto(kw::Call call, View y, View x) {
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (x.dim(axis) == y.dim(axis) || x.dim(axis) == 1) continue;
    if (x.rank() == KW_MAX_RANK) {
      for (int64_t i = 0; i < y.dim(0); ++i) {
        TileInto(call, y.Select(0, i), x.Select(0, i % x.dim(0)));
      }
      return;
    }
    y = y.Split(axis, x.dim(axis));
    x = x.Insert(axis, 1, 0);
  }
  Copy(call, y, x);
}

void Tile(kw::Call call) { TileInto(call, call.output(), call.input(0)); }

template <bool kUpper>
void Triangle(kw::Call call) {
  const kw::Tensor x = call.input(0), y = call.output();
  const int64_t height = y.dim(-2), width = y.dim(-1), size = KW_BLOCK_BYTES(y.dtype());
  const int64_t first_cut = std::clamp(call.attr(0).integer(), -height, width) + (kUpper ? 0 : 1);
  const Loop rows = Loop::OverRows({y, x});
  call.ForRanges(rows.size(), Grain(5 + UnitCost(width * size)),
                 [&](int64_t begin, int64_t end, int) {
                   int64_t row = begin % height;
                   rows.ForEach(begin, end, [&](const Places& at) {
                     const int64_t left = std::clamp<int64_t>(first_cut + row, 0, width) * size;
                     const int64_t right = width * size - left, kept = kUpper ? left : 0;
                     if (at.at(0) != at.at(1))
                       std::memcpy(at.at(0) + kept, at.at(1) + kept, kUpper ? right : left);
                     std::memset(at.at(0) + (kUpper ? 0 : left), 0, kUpper ? left : right);
                     if (++row == height) row = 0;
                   });
                 });
}

void DiagEmbed(kw::Call call) {
  const View x = call.input(0), y = call.output();
  ForSlabs(call, y, y.rank() - 2, [&](const Slab& slab) {
    const View to = slab(y);
    Fill(call, to);
    Copy(call, to.Select(-2).Slice(-1, 0, x.dim(-1), x.dim(-1) + 1), slab(x));
  });
}

// Along one axis of an image: `count` windows from `first` on, each with `length` real positions.
struct WindowRun {
  int64_t first, count, length;
};

template <bool kPartition>
void MoveWindows(kw::Call call) {
  const View image = kPartition ? call.input(0) : call.output();
  const View windows = kPartition ? call.output() : call.input(0);
  const int64_t w = windows.dim(1), height = image.dim(0), width = image.dim(1);
  const auto runs = [w](int64_t n) {
    return std::array{WindowRun{0, n / w, w}, WindowRun{n / w, n % w == 0 ? 0 : 1, n % w}};
  };
  // Its axes are: window's row, row in the window, window's column, column in the window, channel.
  const View grid = windows.Split(0, (width + w - 1) / w).Swap(1, 2);
  for (const WindowRun down : runs(height)) {
    for (const WindowRun across : runs(width)) {
      if (down.count == 0 || across.count == 0) continue;
      const View whole = grid.Slice(0, down.first, down.count).Slice(2, across.first, across.count);
      const View real = whole.Slice(1, 0, down.length).Slice(3, 0, across.length);
      const View pixels = image.Slice(0, down.first * w, down.count * down.length)
                              .Slice(1, across.first * w, across.count * across.length)
                              .Split(1, across.length)
                              .Split(0, down.length);
      if constexpr (kPartition) {
        Copy(call, real, pixels);
        Fill(call, whole.Slice(1, 0, down.length).Slice(3, across.length, w - across.length));
        Fill(call, whole.Slice(1, down.length, w - down.length));
      } else {
        Copy(call, pixels, real);
      }
    }
  }
}

void GetRelPos(kw::Call call) {
  const View table = call.input(0), y = call.output();
  const int64_t n = y.dim(0);
  Copy(call, y, table.Slice(0, n - 1, n, -1).Insert(0, n, table.stride(0)));
}

KEYWAY_KERNELS(kw::Kernel<Contiguize>("contiguize"), kw::Kernel<Flip>("flip"),
               kw::Kernel<Roll>("roll"), kw::Kernel<Concat>("concat"), kw::Kernel<Tile>("tile"),
               kw::Kernel<Triangle<true>>("triu"), kw::Kernel<Triangle<false>>("tril"),
               kw::Kernel<DiagEmbed>("diag_embed"),
               kw::Kernel<MoveWindows<true>>("window_partition"),
               kw::Kernel<MoveWindows<false>>("window_unpartition"),
               kw::Kernel<GetRelPos>("get_rel_pos"));

}  // namespace
}  // namespace keyway::cpu
