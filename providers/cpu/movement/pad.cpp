// pad and its gradient.
#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "common/registry.h"
#include "cpu/movement/copy.h"
#include "cpu/simd/convert.h"
#include "cpu/simd/loop.h"

namespace keyway::cpu {
namespace {

enum class Mode { kConstant, kReflect, kReplicate };

// One axis: `length` elements between two margins.
struct PaddedAxis {
  // Calls visit(j) for each padded position that is a copy of element i.
  template <class Visit>
  void ForCopies(int64_t i, const Visit& visit) const {
    const int64_t own = before + i, to_end = length - 1 - i;
    if (mode == Mode::kReplicate) {
      const int64_t last = to_end == 0 ? own + after : own;
      for (int64_t j = i == 0 ? 0 : own; j <= last; ++j) visit(j);
      return;
    }
    visit(own);
    if (i >= 1 && i <= before) visit(before - i);
    if (to_end >= 1 && to_end <= after) visit(own + 2 * to_end);
  }

  Mode mode;
  int64_t before, length, after;
};

PaddedAxis AxisOf(kw::Call call, kw::Tensor inner, int axis) {
  const int64_t* const pads = &call.attr(0).ints()[2 * static_cast<size_t>(axis)];
  return {call.attr(1).choice<Mode>(), pads[0], inner.dim(axis), pads[1]};
}

// The part of `padded` that lies inside the margins of its first `axes` axes.
View Crop(kw::Call call, View padded, kw::Tensor inner, int axes) {
  for (int a = 0; a < axes; ++a) {
    padded = padded.Slice(a, AxisOf(call, inner, a).before, inner.dim(a));
  }
  return padded;
}

// Fills the margins from the last axis to the first, each from what is in place by then.
void PadInto(kw::Call call, const View& y, const View& x, int first_padded, uint64_t value) {
  Copy(call, Crop(call, y, x, x.rank()), x);
  for (int a = x.rank() - 1; a >= first_padded; --a) {
    const PaddedAxis axis = AxisOf(call, x, a);
    const View band = Crop(call, y, x, a);
    const auto margin = [&](int64_t start, int64_t count, int64_t edge, int64_t mirrored) {
      if (count == 0) return;
      const View to = band.Slice(a, start, count);
      if (axis.mode == Mode::kConstant) return Fill(call, to, value);
      Copy(call, to,
           axis.mode == Mode::kReflect ? band.Slice(a, mirrored, count, -1)
                                       : band.Slice(a, edge, 1));
    };
    const int64_t end = axis.before + axis.length;
    margin(0, axis.before, axis.before, 2 * axis.before);
    margin(end, axis.after, end - 1, end - 2);
  }
}

void Pad(kw::Call call) {
  const View x = call.input(0), y = call.output();
  const uint64_t value = BitsOf(call.attr(2), y.dtype());
  int first_padded = 0;
  while (first_padded < x.rank() && x.dim(first_padded) == y.dim(first_padded)) ++first_padded;
  ForSlabs(call, y, first_padded,
           [&](const Slab& slab) { PadInto(call, slab(y), slab(x), first_padded, value); });
}

// Whether the gradient is only a crop.
bool Crops(kw::Call call) {
  return call.attr(1).choice<Mode>() == Mode::kConstant || call.output().rank() == 0;
}

// Two padded rows.
struct RowSums {
  RowSums(kw::Call call, kw::Workspace& workspace)
      : width(Crops(call) ? 0 : call.input(0).dim(-1)),
        sums(workspace.TakePerWorker<double>(width)),
        terms(workspace.TakePerWorker<double>(width)) {}

  int64_t width;
  kw::PerWorker<double> sums, terms;
};

// Calls visit(row) for each row of dy that is a copy of the row of dx at `index`.
template <class Visit>
void ForCopiedRows(kw::Tensor dy, const PaddedAxis* axes, const int64_t* index, int axis,
                   const std::byte* place, const Visit& visit) {
  if (axis == dy.rank() - 1) return visit(place);
  axes[axis].ForCopies(index[axis], [&](int64_t j) {
    ForCopiedRows(dy, axes, index, axis + 1, place + j * dy.stride(axis), visit);
  });
}

// Adds the margins of a row to the elements that they are copies of.
void FoldMargins(const PaddedAxis& axis, double* row) {
  double *first = row + axis.before, *last = first + axis.length - 1;
  const int64_t inward = axis.mode == Mode::kReflect ? 1 : 0;
  for (int64_t j = 1; j <= axis.before; ++j) first[j * inward] += first[-j];
  for (int64_t j = 1; j <= axis.after; ++j) last[-j * inward] += last[j];
}

void FoldRows(kw::Call call, int64_t begin, int64_t end, double* sums, double* terms) {
  const kw::Tensor dy = call.input(0), dx = call.output();
  const int last = dx.rank() - 1;
  const int64_t width = dy.dim(last), row_bytes = dx.dim(last) * KW_BLOCK_BYTES(dx.dtype());
  std::array<PaddedAxis, KW_MAX_RANK> axes{};
  std::array<int64_t, KW_MAX_RANK> index{};
  for (int a = 0; a <= last; ++a) axes[a] = AxisOf(call, dx, a);
  for (int64_t a = last - 1, rest = begin; a >= 0; rest /= dx.dim(a--)) index[a] = rest % dx.dim(a);

  for (int64_t row = begin; row < end; ++row) {
    bool first = true;
    ForCopiedRows(dy, axes.data(), index.data(), 0, dy.data(), [&](const std::byte* padded) {
      Widen(dy.dtype(), padded, first ? sums : terms, width);
      if (!std::exchange(first, false))
        std::transform(sums, sums + width, terms, sums, std::plus());
    });
    FoldMargins(axes[last], sums);
    Narrow(sums + axes[last].before, dx.dtype(), dx.data() + row * row_bytes, dx.dim(last));
    for (int a = last - 1; a >= 0 && ++index[a] == dx.dim(a); --a) index[a] = 0;
  }
}

void PadBackward(kw::Call call, const RowSums& scratch) {
  const kw::Tensor dy = call.input(0), dx = call.output();
  if (Crops(call)) return Copy(call, dx, Crop(call, dy, dx, dx.rank()));
  const int64_t grain = Grain(20 + 0.3 * static_cast<double>(scratch.width));
  call.ForRanges(dx.numel() / dx.dim(-1), grain, [&](int64_t begin, int64_t end, int worker) {
    FoldRows(call, begin, end, scratch.sums[worker], scratch.terms[worker]);
  });
}

KEYWAY_KERNELS(kw::Kernel<Pad>("pad"), kw::Kernel<PadBackward>("pad_backward"));

}  // namespace
}  // namespace keyway::cpu
