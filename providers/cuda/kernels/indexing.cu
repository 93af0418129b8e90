// Ops that read or write chosen places.
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/scalar.cuh"
#include "cuda/primitives.h"

namespace keyway::cuda {
namespace {

// Where the positions of a tensor lie in the first input, which the second indexes along an axis.
// The index has an entry for each position, or else one for each slice along that axis.
struct Picks {
  Picks(kw::Call call, const View& picked, const View& table, bool slices)
      : index(call.input(1).data()), type(TypeOf(call.input(1).dtype())), error(ErrorWord(call)) {
    const int axis = call.input(0).axis(call.attr(0).integer());
    const View entries = call.input(1);
    walk = {picked.shape(),
            {picked.strides, Without(table.strides, axis),
             slices ? Along(axis, entries.row_step()) : entries.strides}};
    last = table.dims[axis] - 1;
    stride = table.strides[axis];
  }

  // Calls visit(offset in `picked`, offset in `table`), unless the index is out of range.
  template <class Visit>
  __device__ void At(int64_t position, Visit visit) const {
    const auto at = walk[position];
    const int64_t entry = LoadIndex(type, index + at[2]);
    if (InRange(entry, last, error)) visit(at[0], at[1] + entry * stride);
  }

  Walk<3> walk;
  const std::byte* index;
  Type type;
  kw_status* error;
  int64_t last, stride;
};

void TakeFrom(kw::Call call, bool slices) {
  const View x = call.input(0), y = call.output();
  Picks picks(call, y, x, slices);
  if (picks.error == nullptr) return;
  std::byte *const to = y.data, *const from = x.data;
  const int word = picks.walk.ByWords(y.item_size(), Addresses(to, from) | picks.stride);
  ForEach(call, picks.walk.count(), [=] __device__(int64_t i) {
    picks.At(i, [&](int64_t place, int64_t source) { MoveWord(word, to + place, from + source); });
  });
}

void IndexSelect(kw::Call call) { TakeFrom(call, true); }
void Gather(kw::Call call) { TakeFrom(call, false); }

// In f64, the order in which terms arrive hardly ever shows in the rounded result.
struct Totals {
  Totals(kw::Call call, kw::Workspace& workspace)
      : view(workspace.Take<double>(call.output().numel()), KW_F64, call.output().dims()) {}

  View view;
};

void AddInto(kw::Call call, const View& totals, bool slices) {
  const View src = call.input(2);
  const Picks picks(call, src, totals, slices);
  if (picks.error == nullptr) return;
  const Type type = TypeOf(src.dtype);
  std::byte *const sums = totals.data, *const terms = src.data;
  Cast(call, totals, call.input(0));
  ForEach(call, picks.walk.count(), [=] __device__(int64_t i) {
    picks.At(i, [&](int64_t term, int64_t sum) {
      atomicAdd(&As<double>(sums + sum), LoadFloat(type, terms + term));
    });
  });
  Cast(call, call.output(), totals);
}

void IndexAdd(kw::Call call, const Totals& totals) { AddInto(call, totals.view, true); }
void ScatterAdd(kw::Call call, const Totals& totals) { AddInto(call, totals.view, false); }

// Writes src into dest, with slice r of an axis at (start + r) mod `modulus`, where the start is
// read from the third input and may be `last_start` at most.
void WriteFrom(kw::Call call, int64_t last_start, int64_t modulus) {
  const View src = call.input(1), dest = call.output();
  const int axis = call.output().axis(call.attr(1).integer());
  std::byte *to = dest.data, *const from = src.data, *const position = call.input(2).data();
  for (int i = 0; i < dest.rank; ++i)
    to += i == axis ? 0 : call.attr(0).ints()[i] * dest.strides[i];
  kw_status* const error = ErrorWord(call);
  if (error == nullptr) return;

  const Type type = TypeOf(call.input(2).dtype());
  const int64_t stride = dest.strides[axis];
  Walk<3> walk(src.shape(), {src.strides, Without(dest.strides, axis), Along(axis)});
  const int word = walk.ByWords(src.item_size(), Addresses(to, from) | stride);
  // The start is checked even if there is nothing to write.
  ForEach(call, std::max<int64_t>(walk.count(), 1), [=] __device__(int64_t i) {
    const int64_t start = LoadIndex(type, position);
    if (!InRange(start, last_start, error) || walk.count() == 0) return;
    const auto at = walk[i];
    MoveWord(word, to + at[1] + (start % modulus + at[2]) % modulus * stride, from + at[0]);
  });
}

void WriteSliceRotating(kw::Call call) { WriteFrom(call, INT64_MAX, call.attr(2).integer()); }

void WriteSliceOffset(kw::Call call) {
  const int64_t axis = call.attr(1).integer(), length = call.output().dim(axis);
  WriteFrom(call, length - call.input(1).dim(axis), length);
}

KEYWAY_KERNELS(Kernel<IndexSelect>("index_select"), Kernel<Gather>("gather"),
               Kernel<IndexAdd>("index_add"), Kernel<ScatterAdd>("scatter_add"),
               Kernel<WriteSliceRotating>("write_slice_rotating"),
               Kernel<WriteSliceOffset>("write_slice_offset"));

}  // namespace
}  // namespace keyway::cuda
