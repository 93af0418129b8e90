// Ops that read or write chosen places.
#include <cinttypes>
#include <limits>

#include "common/registry.h"
#include "reference/blocks.h"
#include "reference/movement.h"

namespace keyway::reference {
namespace {

// Fails unless every element of the operand lies between 0 and `last`.
kw_status CheckRange(kw::Call call, const char* name, const Array& operand, int64_t last) {
  for (int64_t i = 0; i < operand.numel(); ++i) {
    const int64_t value = operand[i].integer();
    if (value >= 0 && value <= last) continue;
    return call.Fail(KW_OUT_OF_RANGE,
                     "%s %" PRId64 " is out of range: it must be from 0 to %" PRId64, name, value,
                     last);
  }
  return KW_OK;
}

// The start of the row that a position lies in.
std::byte* RowOf(const Array& array, const Index& i) {
  std::byte* row = array.data();
  for (int axis = 0; axis + 1 < array.rank(); ++axis) row += i[axis] * array.stride(axis);
  return row;
}

void MaskedFill(kw::Call call) {
  const Array x = call.input(0), mask = call.input(1), y = call.output();
  ForEachIndex(y.dims(), [&](const Index& i) {
    if (mask.Broadcast(i, y.rank()).integer() != 0) {
      SetNumber(y, y[i], call.attr(0));
    } else {
      y[i].CopyBits(x[i]);
    }
  });
}

// Writes src into dest at `starts`, except that on `axis` slice r lands at place(r).
template <class Place>
void WriteBox(kw::Call call, int axis, Place place) {
  const Array src = call.input(1), dest = call.output();
  const auto starts = call.attr(0).ints();
  ForEachIndex(src.dims(), [&](const Index& i) {
    Index to{};
    for (int a = 0; a < src.rank(); ++a) to[a] = a == axis ? place(i[a]) : starts[a] + i[a];
    dest[to].CopyBits(src[i]);
  });
}

void WriteSlice(kw::Call call) {
  WriteBox(call, 0, [&](int64_t r) { return call.attr(0).ints()[0] + r; });
}

kw_status WriteSliceRotating(kw::Call call) {
  const Array position = call.input(2);
  constexpr int64_t kAny = std::numeric_limits<int64_t>::max();
  if (const kw_status status = CheckRange(call, "position", position, kAny)) return status;
  const int64_t modulus = call.attr(2).integer();
  WriteBox(call, call.output().axis(call.attr(1).integer()),
           [&](int64_t r) { return (position().integer() % modulus + r) % modulus; });
  return KW_OK;
}

kw_status WriteSliceOffset(kw::Call call) {
  const Array src = call.input(1), offset = call.input(2), dest = call.output();
  const int axis = dest.axis(call.attr(1).integer());
  const int64_t room = dest.dim(axis) - src.dim(axis);
  if (const kw_status status = CheckRange(call, "offset", offset, room)) return status;
  WriteBox(call, axis, [&](int64_t r) { return offset().integer() + r; });
  return KW_OK;
}

kw_status SetRows(kw::Call call) {
  const Array src = call.input(1), index = call.input(2), dest = call.output();
  if (const kw_status status = CheckRange(call, "index", index, dest.dim(-2) - 1)) return status;
  const bool blocks = kw::IsBlock(dest.dtype()), encodes = blocks && src.dtype() != dest.dtype();
  if (const kw_status status = encodes ? CheckEncodable(call, "src", src) : KW_OK) return status;
  const int row_axis = src.rank() - 2, missing = src.rank() - 1 - index.rank();
  ForEachIndex(src.dims(), [&](const Index& i) {
    Index entry{}, to = i;
    for (int a = 0; a < index.rank(); ++a) entry[a] = i[missing + a] % index.dim(a);
    to[row_axis] = index[entry].integer();
    // Blocks move a row at a time.
    if (blocks && i[row_axis + 1] > 0) return;
    if (encodes) {
      EncodeRun(dest.dtype(), reinterpret_cast<float*>(RowOf(src, i)), src.dim(-1),
                RowOf(dest, to));
    } else if (blocks) {
      std::copy_n(RowOf(src, i),
                  src.dim(-1) / KW_BLOCK_LENGTH(src.dtype()) * KW_BLOCK_BYTES(src.dtype()),
                  RowOf(dest, to));
    } else if (src.dtype() == dest.dtype()) {
      dest[to].CopyBits(src[i]);
    } else {
      dest[to] = static_cast<double>(src[i]);
    }
  });
  return KW_OK;
}

// Calls visit(i, j) for each position i of `picked`, with j the position in the first input that it
// stands for. The index has an entry for each slice along the axis, or else for each position.
template <bool kSlices, class Visit>
kw_status ForEachPick(kw::Call call, const Array& picked, Visit visit) {
  const Array table = call.input(0), index = call.input(1);
  const int axis = table.axis(call.attr(0).integer());
  if (const kw_status status = CheckRange(call, "index", index, table.dim(axis) - 1)) return status;
  ForEachIndex(picked.dims(), [&](const Index& i) {
    Index j = i;
    j[axis] = (kSlices ? index[i[axis]] : index[i]).integer();
    visit(i, j);
  });
  return KW_OK;
}

template <bool kSlices>
kw_status Take(kw::Call call) {
  const Array x = call.input(0), y = call.output();
  return ForEachPick<kSlices>(call, y, [&](const Index& i, const Index& j) {
    if (!kw::IsBlock(x.dtype())) {
      y[i].CopyBits(x[j]);
    } else if (i[y.rank() - 1] == 0) {
      DecodeRun(x.dtype(), RowOf(x, j), y.dim(-1), reinterpret_cast<float*>(RowOf(y, i)));
    }
  });
}

template <bool kSlices>
kw_status AddAt(kw::Call call, const Totals& totals) {
  const Array base = call.input(0), src = call.input(2);
  ForEachIndex(base.dims(), [&](const Index& i) { totals[i] = base[i]; });
  const kw_status status =
      ForEachPick<kSlices>(call, src, [&](const Index& i, const Index& j) { totals[j] += src[i]; });
  if (status == KW_OK) totals.Store();
  return status;
}

KEYWAY_KERNELS(kw::Kernel<MaskedFill>("masked_fill"), kw::Kernel<WriteSlice>("write_slice"),
               kw::Kernel<WriteSliceRotating>("write_slice_rotating"),
               kw::Kernel<WriteSliceOffset>("write_slice_offset"), kw::Kernel<SetRows>("set_rows"),
               kw::Kernel<Take<true>>("index_select"), kw::Kernel<Take<false>>("gather"),
               kw::Kernel<AddAt<true>>("index_add"), kw::Kernel<AddAt<false>>("scatter_add"));

}  // namespace
}  // namespace keyway::reference
