// Ops that rearrange elements by a fixed geometry.
#include "reference/movement.h"

#include <algorithm>
#include <optional>

#include "common/registry.h"

namespace keyway::reference {
namespace {

// Each element of the output is the first input's at source(position), or 0 if there is none.
template <class Source>
void Rearrange(kw::Call call, Source source) {
  const Array x = call.input(0), y = call.output();
  ForEachIndex(y.dims(), [&](const Index& i) {
    if (const std::optional<Index> from = source(i)) {
      y[i].CopyBits(x[*from]);
    } else {
      y[i] = 0.0;
    }
  });
}

// The host has made the input dense already.
void Contiguize(kw::Call call) {
  const Array x = call.input(0), y = call.output();
  for (int64_t i = 0; i < y.numel() / KW_BLOCK_LENGTH(y.dtype()); ++i) y[i].CopyBits(x[i]);
}

enum class PadMode { kConstant, kReflect, kReplicate };

// The position in `inner` that a position in the padded tensor copies, if any.
std::optional<Index> Unpad(kw::Call call, const Array& inner, Index i) {
  const auto pads = call.attr(0).ints();
  const auto mode = call.attr(1).choice<PadMode>();
  for (size_t axis = 0; axis < inner.dims().size(); ++axis) {
    const int64_t last = inner.dims()[axis] - 1;
    int64_t& at = i[axis];
    at -= pads[2 * axis];
    if (at >= 0 && at <= last) continue;
    if (mode == PadMode::kConstant) return std::nullopt;
    const int64_t edge = at < 0 ? 0 : last;
    at = mode == PadMode::kReflect ? 2 * edge - at : edge;
  }
  return i;
}

void Pad(kw::Call call) {
  const Array x = call.input(0), y = call.output();
  ForEachIndex(y.dims(), [&](const Index& i) {
    if (const auto from = Unpad(call, x, i)) {
      y[i].CopyBits(x[*from]);
    } else {
      SetNumber(y, y[i], call.attr(2));
    }
  });
}

void PadBackward(kw::Call call, const Totals& totals) {
  const Array dy = call.input(0), dx = call.output();
  totals.Clear();
  ForEachIndex(dy.dims(), [&](const Index& i) {
    if (const auto from = Unpad(call, dx, i)) totals[*from] += dy[i];
  });
  totals.Store();
}

void Flip(kw::Call call) {
  const Array x = call.input(0);
  Rearrange(call, [&](Index i) {
    for (const int64_t axis : call.attr(0).ints()) {
      i[x.axis(axis)] = x.dim(axis) - 1 - i[x.axis(axis)];
    }
    return i;
  });
}

void Roll(kw::Call call) {
  const Array x = call.input(0);
  const int axis = x.axis(call.attr(1).integer());
  const int64_t shift = call.attr(0).integer(), n = x.dim(axis);
  Rearrange(call, [&](Index i) {
    i[axis] = (i[axis] - shift % n + n) % n;
    return i;
  });
}

void Concat(kw::Call call) {
  const Array y = call.output();
  const int axis = y.axis(call.attr(0).integer());
  int64_t start = 0;
  for (int part = 0; part < call.input_count(); ++part) {
    const Array x = call.input(part);
    ForEachIndex(x.dims(), [&](const Index& i) {
      Index to = i;
      to[axis] += start;
      y[to].CopyBits(x[i]);
    });
    start += x.dim(axis);
  }
}

template <bool kUpper>
void Triangle(kw::Call call) {
  const int rank = call.output().rank();
  const int64_t diagonal = call.attr(0).integer();
  Rearrange(call, [&](const Index& i) {
    const int64_t offset = i[rank - 1] - i[rank - 2];
    return (kUpper ? offset >= diagonal : offset <= diagonal) ? std::optional(i) : std::nullopt;
  });
}

void Tile(kw::Call call) {
  const Array x = call.input(0);
  Rearrange(call, [&](Index i) {
    for (int axis = 0; axis < x.rank(); ++axis) i[axis] %= x.dim(axis);
    return i;
  });
}

void DiagEmbed(kw::Call call) {
  const int rank = call.output().rank();
  Rearrange(call, [&](const Index& i) {
    return i[rank - 1] == i[rank - 2] ? std::optional(i) : std::nullopt;
  });
}

void WindowPartition(kw::Call call) {
  const Array x = call.input(0);
  const int64_t w = call.attr(0).integer(), across = (x.dim(1) + w - 1) / w;
  Rearrange(call, [&](const Index& i) {
    const Index from = {i[0] / across * w + i[1], i[0] % across * w + i[2], i[3]};
    return from[0] < x.dim(0) && from[1] < x.dim(1) ? std::optional(from) : std::nullopt;
  });
}

void WindowUnpartition(kw::Call call) {
  const int64_t w = call.attr(0).integer(), across = (call.output().dim(1) + w - 1) / w;
  Rearrange(call, [&](const Index& i) {
    return Index{i[0] / w * across + i[1] / w, i[0] % w, i[1] % w, i[2]};
  });
}

void GetRelPos(kw::Call call) {
  const int64_t n = call.output().dim(0);
  Rearrange(call, [&](const Index& i) { return Index{i[0] - i[1] + n - 1, i[2]}; });
}

KEYWAY_KERNELS(kw::Kernel<Contiguize>("contiguize"), kw::Kernel<Pad>("pad"),
               kw::Kernel<PadBackward>("pad_backward"), kw::Kernel<Flip>("flip"),
               kw::Kernel<Roll>("roll"), kw::Kernel<Concat>("concat"),
               kw::Kernel<Triangle<true>>("triu"), kw::Kernel<Triangle<false>>("tril"),
               kw::Kernel<Tile>("tile"), kw::Kernel<DiagEmbed>("diag_embed"),
               kw::Kernel<WindowPartition>("window_partition"),
               kw::Kernel<WindowUnpartition>("window_unpartition"),
               kw::Kernel<GetRelPos>("get_rel_pos"));

}  // namespace
}  // namespace keyway::reference
