#include "contract/layout.h"

#include "core/tensor.h"

namespace keyway::host {
namespace {

bool IsDense(const kw_tensor& tensor, int axis) {
  return Steps(tensor, axis) == 1 || tensor.strides[axis] == KW_BLOCK_BYTES(tensor.dtype);
}

bool IsMatrix(const kw_tensor& tensor, int inner, int outer) {
  return IsDense(tensor, inner) &&
         (Steps(tensor, outer) == 1 ||
          tensor.strides[outer] >= Steps(tensor, inner) * KW_BLOCK_BYTES(tensor.dtype));
}

}  // namespace

std::string_view Name(Layout layout) {
  constexpr std::string_view kNames[] = {"contiguous", "inner_contiguous", "strided", "matrix",
                                         "channels_last"};
  return kNames[static_cast<size_t>(layout)];
}

bool HasLayout(const kw_tensor& tensor, Layout layout) {
  if (ByteSize(tensor) == 0 || tensor.rank == 0) return true;
  const kw_tensor dense = InLayout(tensor, layout);
  const bool fixed = layout == Layout::kContiguous || layout == Layout::kChannelsLast;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (Steps(tensor, axis) == 1) continue;
    if (tensor.strides[axis] % Alignment(tensor.dtype) != 0) return false;
    if (fixed && tensor.strides[axis] != dense.strides[axis]) return false;
  }
  const int last = tensor.rank - 1;
  if (fixed || layout == Layout::kStrided) return true;
  if (layout == Layout::kInnerContiguous || last == 0) return IsDense(tensor, last);
  return IsMatrix(tensor, last, last - 1) || IsMatrix(tensor, last - 1, last);
}

kw_tensor InLayout(const kw_tensor& tensor, Layout layout) {
  Dims order = AxesOf(tensor);
  if (layout == Layout::kChannelsLast && tensor.rank > 2)
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  kw_tensor dense = tensor;
  dense.data = nullptr;
  SetDenseStrides(dense, order);
  return dense;
}

}  // namespace keyway::host
