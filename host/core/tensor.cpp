#include "core/tensor.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "core/pages.h"

namespace keyway::host {
namespace {

// Far above any real memory, and low enough that sums of a few sizes cannot overflow.
constexpr int64_t kLargestSize = int64_t{1} << 56;

bool Multiply(int64_t a, int64_t b, int64_t& product) {
  return !__builtin_mul_overflow(a, b, &product) && product <= kLargestSize &&
         product >= -kLargestSize;
}

Status CheckShape(kw_dtype dtype, Ints dims) {
  if (dims.size() > KW_MAX_RANK) {
    return Fail(KW_LIMIT, "rank {} is over the limit of {}", dims.size(), KW_MAX_RANK);
  }
  const int64_t block = KW_BLOCK_LENGTH(dtype);
  if (block == 0 || KW_BLOCK_BYTES(dtype) == 0)
    return Fail(KW_INVALID_ARGUMENT, "{:#x} is not a dtype", dtype);
  // Zeros are left out, so that no product of some of the dims can overflow either.
  int64_t size = (KW_BLOCK_BYTES(dtype) + block - 1) / block;
  for (const int64_t dim : dims) {
    if (dim < 0) return Fail(KW_INVALID_ARGUMENT, "shape {} has a negative dim", Format(dims));
    if (!Multiply(size, std::max<int64_t>(dim, 1), size)) {
      return Fail(KW_LIMIT, "the size of shape {} overflows the limit of 2^56 bytes", Format(dims));
    }
  }
  if (block > 1 && (dims.empty() || dims.back() % block != 0)) {
    return Fail(KW_INVALID_ARGUMENT,
                "the last axis of shape {} must be a multiple of the block length, {}",
                Format(dims), block);
  }
  return {};
}

template <size_t kSize>
void CopyRun(const std::byte* from, int64_t from_step, std::byte* to, int64_t to_step,
             int64_t count, size_t size) {
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(to + i * to_step, from + i * from_step, kSize ? kSize : size);
}

void CopyAxes(const kw_tensor& from, const std::byte* source, const kw_tensor& to,
              std::byte* target, int axis) {
  const int64_t count = Steps(to, axis), from_step = from.strides[axis], to_step = to.strides[axis];
  const int64_t size = KW_BLOCK_BYTES(to.dtype);
  if (axis + 1 < to.rank) {
    for (int64_t i = 0; i < count; ++i)
      CopyAxes(from, source + i * from_step, to, target + i * to_step, axis + 1);
  } else if (from_step == size && to_step == size) {
    std::memcpy(target, source, count * size);
  } else {
    const auto copy = size == 2 ? CopyRun<2> : size == 4 ? CopyRun<4> : CopyRun<0>;
    copy(source, from_step, target, to_step, count, size);
  }
}

}  // namespace

Result<kw_tensor> MakeTensor(kw_dtype dtype, Ints dims, void* data) {
  KW_TRY(CheckShape(dtype, dims));
  kw_tensor tensor{sizeof(kw_tensor), static_cast<int32_t>(dims.size()), dtype, data};
  std::ranges::copy(dims, tensor.dims);
  SetContiguousStrides(tensor);
  return tensor;
}

Status CheckGeometry(const kw_tensor& tensor) {
  if (tensor.rank < 0) return Fail(KW_INVALID_ARGUMENT, "rank {} is negative", tensor.rank);
  KW_TRY(CheckShape(tensor.dtype, Shape(tensor)));
  for (int axis = 0; axis < tensor.rank; ++axis) {
    int64_t reach = 0;
    if (!Multiply(std::max<int64_t>(Steps(tensor, axis) - 1, 0), tensor.strides[axis], reach)) {
      return Fail(KW_LIMIT, "strides {} overflow the limit of 2^56 bytes", Format(Strides(tensor)));
    }
  }
  return {};
}

int64_t ByteSize(const kw_tensor& tensor) {
  if (!Present(tensor)) return 0;
  return kw_numel(&tensor) / KW_BLOCK_LENGTH(tensor.dtype) * KW_BLOCK_BYTES(tensor.dtype);
}

bool AllEmpty(std::span<const kw_tensor> tensors) {
  return std::ranges::all_of(tensors,
                             [](const kw_tensor& tensor) { return ByteSize(tensor) == 0; });
}

Extent ExtentOf(const kw_tensor& tensor) {
  if (ByteSize(tensor) == 0) return {};
  Extent extent{0, KW_BLOCK_BYTES(tensor.dtype)};
  for (int axis = 0; axis < tensor.rank; ++axis) {
    const int64_t reach = (Steps(tensor, axis) - 1) * tensor.strides[axis];
    (reach < 0 ? extent.low : extent.high) += reach;
  }
  return extent;
}

bool Overlap(const kw_tensor& a, const kw_tensor& b, int64_t distance) {
  const Extent first = ExtentOf(a), second = ExtentOf(b);
  return first.size() > 0 && second.size() > 0 && distance < first.high - second.low &&
         distance > first.low - second.high;
}

Dims AxesOf(const kw_tensor& tensor) {
  Dims axes;
  for (int axis = 0; axis < tensor.rank; ++axis) axes.push_back(axis);
  return axes;
}

void SetDenseStrides(kw_tensor& tensor, Ints order) {
  int64_t stride = KW_BLOCK_BYTES(tensor.dtype);
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    tensor.strides[*axis] = stride;
    stride *= std::max<int64_t>(Steps(tensor, static_cast<int>(*axis)), 1);
  }
}

void SetContiguousStrides(kw_tensor& tensor) { SetDenseStrides(tensor, AxesOf(tensor)); }

void SetTransposedStrides(kw_tensor& tensor) {
  Dims order = AxesOf(tensor);
  if (tensor.rank >= 2) std::swap(order[tensor.rank - 2], order[tensor.rank - 1]);
  SetDenseStrides(tensor, order);
}

bool IsContiguous(const kw_tensor& tensor) {
  if (ByteSize(tensor) == 0) return true;
  int64_t stride = KW_BLOCK_BYTES(tensor.dtype);
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    if (Steps(tensor, axis) != 1 && tensor.strides[axis] != stride) return false;
    stride *= Steps(tensor, axis);
  }
  return true;
}

bool MayOverlapItself(const kw_tensor& tensor) {
  if (IsContiguous(tensor)) return false;
  const auto pitch = [&](int64_t axis) {
    return Steps(tensor, static_cast<int>(axis)) > 1 ? std::abs(tensor.strides[axis]) : 0;
  };
  Dims axes = AxesOf(tensor);
  std::ranges::stable_sort(axes, {}, pitch);
  int64_t covered = KW_BLOCK_BYTES(tensor.dtype);
  for (const int64_t axis : axes) {
    const int64_t steps = Steps(tensor, static_cast<int>(axis));
    if (steps > 1 && pitch(axis) < covered) return true;
    covered += (steps - 1) * pitch(axis);
  }
  return false;
}

void CopyTensor(const kw_tensor& from, const kw_tensor& to) {
  if (ByteSize(to) == 0) return;
  if (IsContiguous(from) && IsContiguous(to)) {
    std::memcpy(to.data, from.data, ByteSize(to));
  } else {
    CopyAxes(from, static_cast<const std::byte*>(from.data), to, static_cast<std::byte*>(to.data),
             0);
  }
}

void Buffer::Free::operator()(std::byte* memory) const { std::free(memory); }

Result<Buffer> Buffer::Allocate(size_t size) {
  void* memory = nullptr;
  if (posix_memalign(&memory, size < kHugePage ? kAlignment : kHugePage,
                     std::max<size_t>(size, 1)) != 0) {
    return Fail(KW_OUT_OF_MEMORY,
                "cannot allocate {} bytes; free some memory or use smaller tensors", size);
  }
  PreferHugePages(memory, size);
  Buffer buffer;
  buffer.data_.reset(static_cast<std::byte*>(memory));
  buffer.size_ = size;
  return buffer;
}

Result<OwnedTensor> OwnedTensor::Allocate(const kw_tensor& geometry) {
  const Extent extent = ExtentOf(geometry);
  auto buffer = std::make_shared<Buffer>(KW_TRY(Buffer::Allocate(extent.size())));
  std::memset(buffer->data(), 0, buffer->size());
  OwnedTensor tensor{geometry, buffer};
  tensor.view.data = buffer->data() - extent.low;
  return tensor;
}

}  // namespace keyway::host
