// Sums that are no reduction over axes: cumsum, count_equal and the gradient of pad.
#include "cuda/kernels/team.cuh"
#include "cuda/primitives.h"

namespace keyway::cuda {
namespace {

// Each thread sums a segment of a line, learns the total of those before it, and goes over it
// again.
__global__ void __launch_bounds__(kBlockThreads)
    CumsumKernel(const __grid_constant__ Walk<2> lines, Row y, Row x, int64_t length) {
  __shared__ double totals[kBlockThreads];
  const int64_t line = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
  const int64_t segment = CeilDiv(length, blockDim.y), first = threadIdx.y * segment;
  const int64_t end = line < lines.count() ? std::min(first + segment, length) : 0;
  const auto at = lines[line < lines.count() ? line : 0];
  double total = 0;
  for (int64_t i = first; i < end; ++i) total += (x + at[1])[i];
  totals[threadIdx.y * blockDim.x + threadIdx.x] = total;
  __syncthreads();
  total = 0;
  for (unsigned before = 0; before < threadIdx.y; ++before) {
    total += totals[before * blockDim.x + threadIdx.x];
  }
  for (int64_t i = first; i < end; ++i) (y + at[0]).Set(i, total += (x + at[1])[i]);
}

void Cumsum(kw::Call call) {
  const View x = call.input(0), y = call.output();
  const int axis = call.input(0).axis(call.attr(0).integer());
  const Walk<2> lines = WalkOver(y.Slice(axis, 0, 1), x);
  // Where lines lie side by side, a warp takes 32 of them, so that its reads are contiguous.
  const bool abreast = lines.inner().strides[0] == y.item_size() && lines.inner().length >= kWarp;
  const auto wanted = std::bit_ceil<uint64_t>(CeilDiv(y.dims[axis], kPerLane));
  const int segments = std::min<uint64_t>(wanted, abreast ? kBlockThreads / kWarp : kBlockThreads);
  const int per_block = kBlockThreads / segments;
  const Type type = TypeOf(x.dtype);
  CumsumKernel<<<Blocks(CeilDiv(lines.count(), per_block)), dim3(per_block, segments), 0,
                 StreamOf(call)>>>(lines, Row(y.data, y.strides[axis], type),
                                   Row(x.data, x.strides[axis], type), y.dims[axis]);
}

void CountEqual(kw::Call call) {
  const View a = call.input(0), b = call.input(1);
  const auto walk = WalkOver(a, b);
  const Type type = TypeOf(a.dtype);
  const int size = static_cast<int>(a.item_size());
  std::byte *const first = a.data, *const second = b.data;
  auto* const count = call.output().data<unsigned long long>();
  Fill(call, call.output());
  ForEach(call, walk.count(), [=] __device__(int64_t i) {
    const auto at = walk[i];
    const uint4 p = LoadWord(size, first + at[0]), q = LoadWord(size, second + at[1]);
    const bool equal = IsReal(type)
                           ? LoadFloat(type, first + at[0]) == LoadFloat(type, second + at[1])
                           : p.x == q.x && p.y == q.y;
    // The compiler gathers a warp's additions into one.
    if (equal) atomicAdd(count, 1);
  });
}

// The places along one axis of dy that copied element i: itself, and a run in each margin.
struct Copies {
  enum class Mode { kConstant, kReflect, kReplicate };

  __device__ int64_t InFront(int64_t i) const {
    return mode == Mode::kReplicate ? (i == 0) * before
                                    : mode == Mode::kReflect && i > 0 && i <= before;
  }
  __device__ int64_t Count(int64_t i) const {
    return 1 + InFront(i) + Copies{mode, n, after}.InFront(n - 1 - i);
  }
  __device__ int64_t Place(int64_t i, int64_t copy) const {
    if (copy == 0) return before + i;
    const int64_t in_front = InFront(i);
    if (mode == Mode::kReflect) return copy <= in_front ? before - i : before + 2 * (n - 1) - i;
    return copy <= in_front ? copy - 1 : before + n + copy - 1 - in_front;
  }

  Mode mode;
  int64_t n, before, after, stride;
};

void PadBackward(kw::Call call) {
  const View dy = call.input(0), dx = call.output();
  const auto pads = call.attr(0).ints();
  std::array<Copies, KW_MAX_RANK> axes{};
  for (int axis = 0; axis < dx.rank; ++axis) {
    axes[axis] = {call.attr(1).choice<Copies::Mode>(), dx.dims[axis], pads[2 * axis],
                  pads[2 * axis + 1], dy.strides[axis]};
  }
  const int rank = dx.rank;
  const Row from = dy, to(dx.data, dx.item_size(), TypeOf(dx.dtype));
  ForEach(call, dx.numel(), [=] __device__(int64_t position) {
    double total = 0;
    // `term` counts through every choice of a copy on each axis, and runs out when it carries.
    for (int64_t term = 0;; ++term) {
      int64_t rest = position, choice = term, offset = 0;
      for (int axis = rank - 1; axis >= 0; rest /= axes[axis--].n) {
        const int64_t i = rest % axes[axis].n, count = axes[axis].Count(i);
        offset += axes[axis].Place(i, choice % count) * axes[axis].stride;
        choice /= count;
      }
      if (choice != 0) break;
      total += (from + offset)[0];
    }
    to.Set(position, total);
  });
}

KEYWAY_KERNELS(Kernel<Cumsum>("cumsum"), Kernel<CountEqual>("count_equal"),
               Kernel<PadBackward>("pad_backward"));

}  // namespace
}  // namespace keyway::cuda
