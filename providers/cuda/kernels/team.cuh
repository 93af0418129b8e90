// The threads that work on one row together, for ops that make several passes over it.
#pragma once

#include <cfloat>

#include "cuda/kernels/tile.cuh"

namespace keyway::cuda {

template <class T>
__device__ T ShuffleXor(unsigned mask, const T& value, int distance) {
  uint32_t words[sizeof(T) / 4];
  memcpy(words, &value, sizeof words);
  for (uint32_t& word : words) word = __shfl_xor_sync(mask, word, distance);
  T other;
  memcpy(&other, words, sizeof words);
  return other;
}

// Part of a warp for a short row, and otherwise a whole block. All its threads make the same calls.
class Team {
 public:
  __device__ Team(int64_t row, int64_t length, bool plain)
      : row_(row), length_(length), plain_(plain) {}

  __device__ int64_t row() const { return row_; }
  __device__ int64_t length() const { return length_; }
  __device__ bool leads() const { return threadIdx.x == 0; }
  __device__ void Shorten(int64_t length) { length_ = length; }

  // Calls body(stretch) along the row. Each pass starts where the last one ended, which is the part
  // that is still in registers, and next to those that are likeliest to be cached.
  template <class Body>
  __device__ void Sweep(Body body) {
    if (plain_) return body(Stretch(length_, 0, threadIdx.x, blockDim.x, true));
    if (length_ == 0) return;
    for (;; number_ += direction_) {
      body(Stretch(length_, number_, threadIdx.x, blockDim.x));
      const int64_t next = number_ + direction_;
      if (next < 0 || next * blockDim.x * kPerLane >= length_) break;
    }
    direction_ = -direction_;
  }

  // Combines a value from each thread, and gives all of them the same result.
  template <class T, class Combine>
  __device__ T Reduce(T value, T identity, Combine combine) {
    const unsigned lanes = blockDim.x;
    if (!plain_ && lanes < kWarp) {
      const unsigned mask = ((1U << lanes) - 1) << threadIdx.y * lanes % kWarp;
      for (int distance = lanes / 2; distance > 0; distance /= 2) {
        value = combine(value, ShuffleXor(mask, value, distance));
      }
      return value;
    }
    const auto trade = [&](int distance) {
      value = combine(value, ShuffleXor(kWholeWarp, value, distance));
    };
    Unrolled<5>([&](int i) { trade(1 << i); });
    if (lanes == kWarp) return value;

    // Two buffers take turns, so that one barrier is enough.
    __shared__ T buffers[2][kWarp];
    T* const of_warp = buffers[reductions_++ % 2];
    if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
    __syncthreads();
    const unsigned warps = lanes / kWarp, warp = threadIdx.x % (warps <= 8 ? 8 : kWarp);
    value = warp < warps ? of_warp[warp] : identity;
    Unrolled<3>([&](int i) { trade(1 << i); });
    if (warps > 8) Unrolled<2>([&](int i) { trade(8 << i); });
    return value;
  }

  __device__ float Sum(float value) {
    return Reduce(value, 0.0F, [](float a, float b) { return a + b; });
  }
  __device__ float2 Sum(float2 pair) {
    return Reduce(pair, float2{}, [](float2 a, float2 b) { return float2{a.x + b.x, a.y + b.y}; });
  }
  __device__ float Max(float value) {
    return Reduce(value, -FLT_MAX, [](float a, float b) { return fmaxf(a, b); });
  }

 private:
  int64_t row_, length_;
  bool plain_;
  int number_ = 0, direction_ = 1, reductions_ = 0;
};

// Remembers the tile that source(stretch) last gave, so that a row which fits its team is read
// once.
template <class Source>
class HeldTile {
 public:
  __device__ explicit HeldTile(const Source& source) : source_(source) {}

  __device__ const Tile& operator()(const Stretch& stretch) {
    if (stretch.first != first_) tile_ = source_(stretch);
    first_ = stretch.first;
    return tile_;
  }

 private:
  Source source_;
  int64_t first_ = -1;
  Tile tile_;
};

using HeldRow = HeldTile<Row>;

// The softmax of a row, as a function of one logit.
class Distribution {
 public:
  // logits(stretch) gives a tile of them. `extra` is one more, which adds to the total alone.
  template <class Logits>
  __device__ Distribution(Team& team, Logits&& logits, float extra = -INFINITY) {
    // Starting above -inf keeps a run of masked logits from becoming NaN.
    float largest = -FLT_MAX, total = 0;
    team.Sweep([&](const Stretch& stretch) {
      const Tile x = logits(stretch).Padded(stretch, -INFINITY);
      const float before = largest;
      Unrolled<kPerLane>([&](int k) { largest = fmaxf(largest, x[k]); });
      total = total * ExpOfShifted(before - largest) +
              Map([&](float logit) { return ExpOfShifted(logit - largest); }, x).Sum();
    });
    largest_ = fmaxf(team.Max(largest), extra);
    total_ = team.Sum(total * ExpOfShifted(largest - largest_)) + ExpOfShifted(extra - largest_);
    share_ = __fdividef(1, total_);
  }

  __device__ bool all_masked() const { return total_ == 0; }
  // As a square, so that a subnormal result is kept.
  __device__ float Probability(float logit) const {
    const float root = QuickExp2((logit - largest_) * (std::numbers::log2e_v<float> / 2));
    return root * share_ * root;
  }
  __device__ float LogProbability(float logit) const { return logit - largest_ - logf(total_); }

 private:
  float largest_, total_, share_;
};

// How a kernel on rows is compiled: for teams of up to `lanes`, with few enough registers that a
// multiprocessor holds `blocks` of the largest.
struct RowBounds {
  int lanes = 512, blocks = 1;
};

template <int kLanes, int kBlocks, bool kPlain, class Body>
__global__ void __launch_bounds__(kLanes, kBlocks)
    ForEachRowKernel(int64_t rows, int64_t length, const __grid_constant__ Body body) {
  Team team(blockIdx.x * int64_t{blockDim.y} + threadIdx.y, length, kPlain);
  if (team.row() < rows) body(team);
}

// body(team) for each row.
template <RowBounds kBounds = RowBounds{}, bool kPlain = false, class Body>
void ForEachRow(kw::Call call, int64_t rows, int64_t length, const Body& body) {
  if (rows == 0) return;
  const int lanes = LanesFor(length, kBounds.lanes), teams = lanes > kWarp ? 1 : 4 * kWarp / lanes;
  ForEachRowKernel<kBounds.lanes, kBounds.blocks, kPlain>
      <<<Blocks(CeilDiv(rows, teams)), dim3(lanes, teams), 0, StreamOf(call)>>>(rows, length, body);
}

// The same, with a second kernel for rows that fit a team's registers and lie in runs, as all of
// `operands` must. That one needs far fewer registers, so more rows are in flight.
template <RowBounds kBounds, class Body>
void ForEachRowOf(kw::Call call, std::initializer_list<View> operands, const Body& body) {
  const View& first = *operands.begin();
  const int64_t rows = first.Rows().numel(), length = first.row_length();
  const bool fits = length > kWarp * kPerLane / 2 && length <= kBounds.lanes * kPerLane;
  if (fits && std::ranges::all_of(operands, InRuns)) {
    return ForEachRow<kBounds, true>(call, rows, length, body);
  }
  ForEachRow(call, rows, length, body);
}

// Operands that have the same rows, each with strides of its own.
template <int kOperands>
class RowSet {
 public:
  template <class... Views>
  explicit RowSet(const Views&... views)
      : walk_(WalkOver(View(views).Rows()...)), rows_{Row(View(views))...} {}

  int64_t count() const { return walk_.count(); }
  __device__ std::array<Row, kOperands> operator[](int64_t row) const {
    const auto offsets = walk_[row];
    std::array<Row, kOperands> rows;
    Unrolled<kOperands>([&](int i) { rows[i] = rows_[i] + offsets[i]; });
    return rows;
  }

 private:
  Walk<kOperands> walk_;
  Row rows_[kOperands];
};

template <class... Views>
RowSet(const Views&...) -> RowSet<sizeof...(Views)>;

}  // namespace keyway::cuda
