// Ops that rearrange elements by a fixed geometry, each as a few strided copies.
#include <cmath>
#include <cstring>

#include "cuda/primitives.h"
#include "cuda/runtime.h"
#include "keyway/cpp/scalar.hpp"

namespace keyway::cuda {

Pattern PatternOf(kw::Attr number, kw_dtype dtype) {
  double real = number.real();
  // Of the two doubles around a long integer, the odd one never looks like a tie to a narrower
  // float.
  const auto exact = static_cast<long double>(number.integer());
  if (number.is_integer() && dtype != KW_F64 && real != exact &&
      std::bit_cast<uint64_t>(real) % 2 == 0) {
    real = std::nexttoward(real, exact);
  }
  Pattern pattern{};
  auto* const bytes = reinterpret_cast<std::byte*>(&pattern);
  for (size_t at = 0; at < sizeof pattern; at += KW_BLOCK_BYTES(dtype)) {
    if (number.is_integer() && !kw::IsFloat(dtype)) {
      kw::StoreInteger(dtype, bytes + at, number.integer());
    } else {
      kw::Store(dtype, bytes + at, real);
    }
  }
  return pattern;
}

namespace {

void FillOp(kw::Call call) {
  Fill(call, call.output(), PatternOf(call.attr(1), call.output().dtype()));
}

void Contiguize(kw::Call call) { Copy(call, call.output(), call.input(0)); }

void Flip(kw::Call call) {
  View x = call.input(0);
  for (const int64_t given : call.attr(0).ints()) {
    const int axis = call.input(0).axis(given);
    x = x.Slice(axis, x.dims[axis] - 1, x.dims[axis], -1);
  }
  Copy(call, call.output(), x);
}

void Roll(kw::Call call) {
  const View x = call.input(0), y = call.output();
  const int axis = call.input(0).axis(call.attr(1).integer());
  const int64_t n = x.dims[axis], shift = (call.attr(0).integer() % n + n) % n;
  Copy(call, y.Slice(axis, shift, n - shift), x.Slice(axis, 0, n - shift));
  Copy(call, y.Slice(axis, 0, shift), x.Slice(axis, n - shift, shift));
}

void Concat(kw::Call call) {
  const View y = call.output();
  const int axis = call.output().axis(call.attr(0).integer());
  int64_t start = 0;
  for (int i = 0; i < call.input_count(); ++i) {
    const View x = call.input(i);
    Copy(call, y.Slice(axis, start, x.dims[axis]), x);
    start += x.dims[axis];
  }
}

void Repeat(kw::Call call) {
  const View x = call.input(0), y = call.output();
  Walk<2> walk;
  for (int axis = 0; axis < x.rank; ++axis) {
    walk.Push({y.dims[axis] / x.dims[axis], {x.dims[axis] * y.strides[axis], 0}});
    walk.Push({x.dims[axis], {y.strides[axis], x.strides[axis]}});
  }
  CopyAlong(call, walk, y.data, x.data, x.item_size());
}

void Pad(kw::Call call) {
  enum class Mode { kConstant, kReflect, kReplicate };
  const View x = call.input(0), y = call.output();
  const auto pads = call.attr(0).ints();
  const auto mode = call.attr(1).choice<Mode>();
  View done = y;
  for (int axis = 0; axis < x.rank; ++axis) done = done.Slice(axis, pads[2 * axis], x.dims[axis]);
  Copy(call, done, x);

  // The part that is done grows by one axis at a time, and its margins are made from itself.
  for (int axis = x.rank - 1; axis >= 0; --axis) {
    const int64_t before = pads[2 * axis], after = pads[2 * axis + 1], n = x.dims[axis];
    const View front = done.Slice(axis, -before, before), back = done.Slice(axis, n, after);
    if (mode == Mode::kConstant) {
      for (const View& margin : {front, back}) Fill(call, margin, PatternOf(call.attr(2), y.dtype));
    } else {
      const int64_t step = mode == Mode::kReflect ? -1 : 0;
      Copy(call, front, done.Slice(axis, -step * before, before, step));
      Copy(call, back, done.Slice(axis, n - 1 + step, after, step));
    }
    done = done.Slice(axis, -before, y.dims[axis]);
  }
}

void WriteSlice(kw::Call call) {
  const View src = call.input(1);
  View box = call.output();
  for (int axis = 0; axis < src.rank; ++axis) {
    box = box.Slice(axis, call.attr(0).ints()[axis], src.dims[axis]);
  }
  Copy(call, box, src);
}

void DiagEmbed(kw::Call call) {
  const View y = call.output();
  View diagonal = y.Rows();
  diagonal.strides[diagonal.rank - 1] += y.row_step();
  Fill(call, y);
  Copy(call, diagonal, call.input(0));
}

void GetRelPos(kw::Call call) {
  const View table = call.input(0), y = call.output();
  View rows = y;
  rows.data = table.data + (y.dims[0] - 1) * table.strides[0];
  rows.strides = {table.strides[0], -table.strides[0], table.strides[1]};
  Copy(call, y, rows);
}

// Copies between an image and its windows. Whole windows and those that the bottom or the right
// edge cuts short make four boxes.
template <bool kToWindows>
void Windows(kw::Call call) {
  const View image = kToWindows ? call.input(0) : call.output();
  const View windows = kToWindows ? call.output() : call.input(0);
  const int64_t w = call.attr(0).integer();
  if (kToWindows && (image.dims[0] % w != 0 || image.dims[1] % w != 0)) Fill(call, windows);
  const int64_t next_window[] = {CeilDiv(image.dims[1], w) * windows.strides[0],
                                 windows.strides[0]};
  const auto ordered = [](int64_t in_image, int64_t in_windows) -> Walk<2>::Offsets {
    return {kToWindows ? in_windows : in_image, kToWindows ? in_image : in_windows};
  };
  for (int box = 0; box < 4; ++box) {
    Walk<2> walk;
    std::byte *pixel = image.data, *place = windows.data;
    for (int axis = 0; axis < 2; ++axis) {
      const bool edge = (box >> axis & 1) != 0;
      const int64_t whole = image.dims[axis] / w, skipped = edge ? whole : 0;
      walk.Push({edge ? 1 : whole, ordered(w * image.strides[axis], next_window[axis])});
      walk.Push({edge ? image.dims[axis] % w : w,
                 ordered(image.strides[axis], windows.strides[axis + 1])});
      pixel += skipped * w * image.strides[axis];
      place += skipped * next_window[axis];
    }
    walk.Push({image.dims[2], ordered(image.strides[2], windows.strides[3])});
    CopyAlong(call, walk, kToWindows ? place : pixel, kToWindows ? pixel : place,
              image.item_size());
  }
}

KEYWAY_KERNELS(Kernel<FillOp>("fill"), Kernel<Contiguize>("contiguize"), Kernel<Flip>("flip"),
               Kernel<Roll>("roll"), Kernel<Concat>("concat"), Kernel<Repeat>("tile"),
               Kernel<Pad>("pad"), Kernel<WriteSlice>("write_slice"),
               Kernel<DiagEmbed>("diag_embed"), Kernel<GetRelPos>("get_rel_pos"),
               Kernel<Windows<true>>("window_partition"),
               Kernel<Windows<false>>("window_unpartition"));

}  // namespace
}  // namespace keyway::cuda
