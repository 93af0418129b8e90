// gather, and index_select, which is a gather whose index is broadcast.
#include <atomic>

#include "common/registry.h"
#include "cpu/indexing/indices.h"
#include "cpu/movement/unit.h"
#include "cpu/simd/loop.h"

namespace keyway::cpu {
namespace {

// A run of units, the i-th of which is taken from `from + i * from_step + index * index_step`.
struct Picks {
  std::byte* to;
  const std::byte* from;
  int64_t to_step, from_step, index_step;
};

template <class Mover>
void Pick(const Picks picks, const int64_t* indices, int64_t count, Mover move) {
#pragma GCC unroll 2
  for (int64_t i = 0; i < count; ++i) {
    move(picks.to + i * picks.to_step,
         picks.from + i * picks.from_step + indices[i] * picks.index_step);
  }
}

// `index` broadcasts to y. Units move as they are, so they may be blocks if `axis` is not the last.
kw_status GatherInto(kw::Call call, const View& y, const View& x, const View& index, int axis) {
  const int64_t last = x.dim(axis) - 1, index_step = x.stride(axis);
  const Loop all({y, x.Slice(axis, 0, 1), index});

  // A dense run under one index is one unit.
  const bool runs = all.stride(0) == y.size() && all.stride(1) == y.size() && all.stride(2) == 0;
  const int64_t size = y.size() * (runs ? all.length() : 1);
  const Loop units({y.AsWalked(all, 0), x.AsWalked(all, 1), index.AsWalked(all, 2)}, runs ? 1 : 0);

  std::atomic<bool> valid = true;
  call.ForRanges(units.size(), Grain(UnitCost(size)), [&](int64_t begin, int64_t end, int) {
    units.ForRuns(begin, end, [&](const Places& at, int64_t count) {
      const auto pick = [&](int64_t first, const int64_t* indices, int64_t n) {
        const Picks picks = {at.at(0) + first * units.stride(0), at.at(1) + first * units.stride(1),
                             units.stride(0), units.stride(1), index_step};
        DispatchUnit(size, [&](auto move) { Pick(picks, indices, n, move); });
      };
      if (!ForIndexChunks(index.dtype(), at.at(2), units.stride(2), count, last, pick)) {
        valid = false;
      }
    });
  });
  return valid ? KW_OK : CheckIndices(call, "index", index, last);
}

kw_status Gather(kw::Call call) {
  const View x = call.input(0);
  return GatherInto(call, call.output(), x, call.input(1), x.axis(call.attr(0).integer()));
}

kw_status IndexSelect(kw::Call call) {
  const View x = call.input(0);
  const int axis = x.axis(call.attr(0).integer());
  return GatherInto(call, call.output(), x, AlongAxis(call.input(1), axis, x.rank()), axis);
}

KEYWAY_KERNELS(kw::Kernel<Gather>("gather"), kw::Kernel<IndexSelect>("index_select"));

}  // namespace
}  // namespace keyway::cpu
