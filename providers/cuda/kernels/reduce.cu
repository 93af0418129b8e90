// Reductions over any axes.
#include "cuda/kernels/team.cuh"
#include "cuda/primitives.h"

namespace keyway::cuda {
namespace {

// In f64, a sum of any length is as good as a pairwise one.
struct Total {
  using State = double;
  __device__ static State Identity() { return 0; }
  __device__ static State Combine(State a, State b) { return a + b; }
  __device__ State Add(State state, const Tile& tile, const Stretch&) const {
    return state + tile.Sum();
  }
  __device__ void Finish(State state, std::byte* y) const {
    StoreRounded(type, y, state / divisor);
  }

  Type type;
  double divisor;
};

// The first NaN, or else the first largest of the values times `sign`.
struct Extreme {
  struct alignas(16) State {
    float value;
    int32_t unused;
    int64_t position;
  };
  __device__ static State Identity() { return {-INFINITY, 0, INT64_MAX}; }
  __device__ static bool Beats(float a, float b) { return !(a <= b) && !isnan(b); }
  __device__ static State Combine(State a, State b) {
    return Beats(b.value, a.value) || (!Beats(a.value, b.value) && b.position < a.position) ? b : a;
  }
  __device__ State Add(State state, const Tile& tile, const Stretch& stretch) const {
    float best = sign * tile[0];
    int found = 0;
    Unrolled<kPerLane>([&](int k) {
      const bool better = stretch.Has(k) && Beats(sign * tile[k], best);
      best = better ? sign * tile[k] : best;
      found = better ? k : found;
    });
    return stretch.Has(0) ? Combine(state, {best, 0, stretch.first + stretch.Offset(found)})
                          : state;
  }
  __device__ void Finish(State state, std::byte* y) const {
    if (type == Type::kI64) {
      As<int64_t>(y) = state.position;
    } else {
      StoreFloat(type, y, sign * state.value);
    }
  }

  Type type;
  float sign;
};

// Enough blocks to fill any GPU.
constexpr int64_t kReductionBlocks = 1024;
constexpr int64_t kMostSplits = 512;
constexpr int64_t kMostPartials = 1 << 18;

// A result is shared among several blocks when there are few, and each leaves its part here.
struct Partials {
  Partials(kw::Call call, kw::Workspace& workspace)
      : room(std::min(kMostPartials, call.input(0).numel() / kPerLane)),
        states(workspace.Take<Extreme::State>(room)) {}

  int64_t room;
  void* states;
};

// The terms of a result are rows, and its `lanes` threads take a stretch of one at a time. So do
// `crews` such teams in each of the grid's splits.
struct ReductionLayout {
  // Of the input and the output.
  Walk<2> results;
  Walk<1> rows;
  Row x;
  std::byte* y;
  int64_t length, stretches;
  int lanes, crews;
  // Neighbouring threads take neighbouring results, since those are what lies together in memory.
  bool across_results;
};

template <class Fold>
__global__ void __launch_bounds__(kBlockThreads)
    ReduceKernel(const __grid_constant__ ReductionLayout layout, const Fold fold,
                 typename Fold::State* partials) {
  const int sharers = layout.lanes * layout.crews, per_block = kBlockThreads / sharers;
  const int sharer = layout.across_results ? threadIdx.x / per_block : threadIdx.x % sharers;
  const int64_t result = blockIdx.x * int64_t{per_block} +
                         (layout.across_results ? threadIdx.x % per_block : threadIdx.x / sharers);
  const bool exists = result < layout.results.count();
  const auto at = layout.results[exists ? result : 0];

  auto state = Fold::Identity();
  const uint64_t pieces = exists ? layout.rows.count() * layout.stretches : 0;
  for (uint64_t piece = blockIdx.y * layout.crews + sharer / layout.lanes; piece < pieces;
       piece += gridDim.y * layout.crews) {
    const uint64_t row = piece / layout.stretches;
    const Stretch stretch(layout.length, piece - row * layout.stretches, sharer % layout.lanes,
                          layout.lanes);
    state = fold.Add(state, (layout.x + at[0] + layout.rows[row][0]).Load(stretch), stretch);
  }

  __shared__ typename Fold::State states[kBlockThreads];
  const int apart = layout.across_results ? per_block : 1;
  for (int half = sharers / 2; half > 0; half /= 2) {
    if (sharer >= half && sharer < 2 * half) states[threadIdx.x] = state;
    __syncthreads();
    if (sharer < half) state = Fold::Combine(state, states[threadIdx.x + half * apart]);
  }
  if (sharer != 0 || !exists) return;
  if (gridDim.y == 1) return fold.Finish(state, layout.y + at[1]);
  partials[result * gridDim.y + blockIdx.y] = state;
}

int PowerOfTwoFor(int64_t count, int most) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(count, most)));
}

// `results` walks x and y, and `terms` what is added to the offset in x.
template <class Fold>
void ReduceAlong(kw::Call call, const Partials& partials, const Fold& fold, const View& x,
                 std::byte* y, const Walk<2>& results, Walk<1> terms) {
  const Walk<1>::Axis inner = terms.Pop();
  ReductionLayout layout{results, terms, Row(x.data, inner.strides[0], TypeOf(x.dtype)), y,
                         inner.length};
  const Walk<2>::Axis beside = results.inner();
  layout.across_results =
      beside.length > 1 && std::abs(beside.strides[0]) < std::abs(inner.strides[0]);
  // Where results alone fill the GPU, more threads to each would only add to what must be combined.
  const bool plenty = results.count() >= kReductionBlocks * kBlockThreads / kWarp;
  const int most = layout.across_results ? kBlockThreads / PowerOfTwoFor(beside.length, kWarp)
                   : plenty              ? kWarp
                                         : kBlockThreads;
  layout.lanes = PowerOfTwoFor(CeilDiv(inner.length, kPerLane), most);
  layout.stretches = CeilDiv(inner.length, layout.lanes * kPerLane);
  const int64_t pieces = terms.count() * layout.stretches;
  layout.crews = PowerOfTwoFor(pieces, most / layout.lanes);

  const int64_t blocks = CeilDiv(results.count(), kBlockThreads / (layout.lanes * layout.crews));
  const int64_t splits =
      std::max<int64_t>(1, std::min({kReductionBlocks / blocks, pieces / layout.crews / 2,
                                     kMostSplits, partials.room / results.count()}));
  auto* const states = static_cast<typename Fold::State*>(partials.states);
  ReduceKernel<<<dim3(Blocks(blocks), splits), kBlockThreads, 0, StreamOf(call)>>>(layout, fold,
                                                                                   states);
  if (splits == 1) return;
  ForEachRow(call, results.count(), splits * kPerLane, [=] __device__(Team & team) {
    const auto part =
        threadIdx.x < splits ? states[team.row() * splits + threadIdx.x] : Fold::Identity();
    const auto whole = team.Reduce(part, Fold::Identity(), Fold::Combine);
    if (team.leads()) fold.Finish(whole, y + results[team.row()][1]);
  });
}

// Reduces the axes of x along which the contiguous tensor y has length 1 in `shape`.
template <class Fold>
void ReduceTo(kw::Call call, const Partials& partials, const Fold& fold, const View& y) {
  const View x = call.input(0);
  View kept = x, reduced = x;
  for (int axis = 0; axis < x.rank; ++axis) {
    const int own = axis - x.rank + y.rank;
    (own >= 0 && y.dims[own] == x.dims[axis] ? reduced : kept).dims[axis] = 1;
  }
  ReduceAlong(call, partials, fold, x, y.data, WalkOver(kept, y), WalkOver(reduced));
}

// The output, with an axis of length 1 in the place of each that the first attribute names.
View KeepingDims(kw::Call call) {
  const kw::Attr axes = call.attr(0);
  const int64_t single = axes.integer();
  View shape = call.input(0);
  for (const int64_t axis : axes.is_integer() ? std::span(&single, 1) : axes.ints()) {
    shape.dims[call.input(0).axis(axis)] = 1;
  }
  return {call.output().data(), call.output().dtype(), shape.shape()};
}

View AsGiven(kw::Call call) { return call.output(); }

template <View (*kOutput)(kw::Call), bool kMean = false>
void SumOp(kw::Call call, const Partials& partials) {
  const auto terms = static_cast<double>(call.input(0).numel() / call.output().numel());
  ReduceTo(call, partials, Total{TypeOf(call.output().dtype()), kMean ? terms : 1}, kOutput(call));
}

template <View (*kOutput)(kw::Call), int kSign>
void ExtremeOp(kw::Call call, const Partials& partials) {
  ReduceTo(call, partials, Extreme{TypeOf(call.output().dtype()), kSign}, kOutput(call));
}

void TileBackward(kw::Call call, const Partials& partials) {
  const View dy = call.input(0), dx = call.output();
  View tile = dy, copies = dy;
  for (int axis = 0; axis < dy.rank; ++axis) {
    const int own = axis - dy.rank + dx.rank;
    tile.dims[axis] = own >= 0 ? dx.dims[own] : 1;
    copies.dims[axis] /= tile.dims[axis];
    copies.strides[axis] *= tile.dims[axis];
  }
  ReduceAlong(call, partials, Total{TypeOf(dx.dtype), 1}, dy, dx.data, WalkOver(tile, dx),
              WalkOver(copies));
}

// The maximum of each group, and how many positions have it.
struct Maxima {
  Maxima(kw::Call call, kw::Workspace& workspace)
      : partials(call, workspace),
        values(workspace.Take<float>(call.input(1).numel()), KW_F32, call.input(1).dims()),
        counts(workspace.Take<int64_t>(values.numel()), KW_I64, values.shape()) {}

  Partials partials;
  View values, counts;
};

void MaxBackward(kw::Call call, const Maxima& maxima) {
  const View x = call.input(0), dy = call.input(1), dx = call.output();
  ReduceTo(call, maxima.partials, Extreme{Type::kF32, 1}, maxima.values);
  Fill(call, maxima.counts);
  const auto walk = WalkOver(dx, x, dy, View(nullptr, KW_U8, dy.shape()));
  const Row inputs = x, gradients = dy, results = dx;
  const auto* const largest = reinterpret_cast<const float*>(maxima.values.data);
  auto* const counts = reinterpret_cast<unsigned long long*>(maxima.counts.data);
  ForEach(call, walk.count(), [=] __device__(int64_t i) {
    const auto at = walk[i];
    if ((inputs + at[1])[0] == largest[at[3]]) atomicAdd(counts + at[3], 1);
  });
  ForEach(call, walk.count(), [=] __device__(int64_t i) {
    const auto at = walk[i];
    const float top = largest[at[3]];
    const double share = (gradients + at[2])[0] / static_cast<double>(counts[at[3]]);
    (results + at[0]).Set(0, isnan(top) ? top : (inputs + at[1])[0] == top ? share : 0);
  });
}

KEYWAY_KERNELS(
    Kernel<SumOp<KeepingDims>>("reduce_sum"), Kernel<SumOp<KeepingDims, true>>("reduce_mean"),
    Kernel<SumOp<AsGiven>>("reduce_sum_to"), Kernel<ExtremeOp<KeepingDims, 1>>("reduce_max"),
    Kernel<ExtremeOp<KeepingDims, -1>>("reduce_min"), Kernel<ExtremeOp<KeepingDims, 1>>("argmax"),
    Kernel<ExtremeOp<KeepingDims, -1>>("argmin"), Kernel<ExtremeOp<AsGiven, 1>>("reduce_max_to"),
    Kernel<TileBackward>("tile_backward"), Kernel<MaxBackward>("reduce_max_to_backward"));

}  // namespace
}  // namespace keyway::cuda
