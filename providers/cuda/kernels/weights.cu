// Kernels on weights of a block type: decoding them, and their product with a few rows.
#include "cuda/kernels/blocks.cuh"
#include "cuda/kernels/team.cuh"
#include "cuda/primitives.h"

namespace keyway::cuda {
namespace {

using Floats = std::array<float, 8>;

// These two take the i-th element of a contiguous tensor, which is aligned to 16 bytes.
__device__ Floats LoadEight(Type type, const std::byte* data, int64_t i) {
  if (type == Type::kF32) {
    const float4 a = __ldg(&As<float4>(data + 4 * i)), b = __ldg(&As<float4>(data + 4 * i + 16));
    return {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
  }
  const uint4 pairs = __ldg(&As<uint4>(data + 2 * i));
  const float2 a = Unpack(type, pairs.x), b = Unpack(type, pairs.y);
  const float2 c = Unpack(type, pairs.z), d = Unpack(type, pairs.w);
  return {a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y};
}

__device__ void StoreEight(Type type, std::byte* data, int64_t i, const Floats& v) {
  if (type == Type::kF32) {
    As<float4>(data + 4 * i) = {v[0], v[1], v[2], v[3]};
    As<float4>(data + 4 * i + 16) = {v[4], v[5], v[6], v[7]};
  } else {
    As<uint4>(data + 2 * i) = {Pack(type, v[0], v[1]), Pack(type, v[2], v[3]),
                               Pack(type, v[4], v[5]), Pack(type, v[6], v[7])};
  }
}

// Which rows of the blocks to decode: with an index, those that index_select picks.
struct RowChoice {
  // The offset in the blocks but for the indexed axis, and the offset in the index.
  Walk<2> rows;
  const std::byte* index = nullptr;
  Type type{};
  int64_t last = 0, stride = 0;
  kw_status* error = nullptr;
};

template <class Block>
__global__ void DecodeKernel(std::byte* y, Type type, const std::byte* blocks, uint64_t length,
                             const __grid_constant__ RowChoice choice) {
  const uint64_t i = blockIdx.x * uint64_t{kBlockThreads} + threadIdx.x, units = length / 16;
  const uint64_t row = i / units;
  if (row >= choice.rows.count()) return;
  const auto at = choice.rows[row];
  const int64_t entry = choice.index != nullptr ? LoadIndex(choice.type, choice.index + at[1]) : 0;
  if (!InRange(entry, choice.last, choice.error)) return;

  const UnitPlace<Block, uint64_t> place(i - row * units);
  const int64_t offset = at[0] + entry * choice.stride + place.offset;
  const Unit unit = Format<Block>::Read(
      {blocks + (offset & ~15), static_cast<uint32_t>(offset & 15)}, place.unit);
  Unrolled<2>([&](int o) {
    Floats values;
    // Both products are exact, so fusing one with the difference changes nothing.
    Unrolled<8>([&](int k) {
      values[k] =
          unit[o].scale * Centered<Format<Block>::kZero>(unit[o].codes, k) - unit[o].minimum;
    });
    StoreEight(type, y, row * length + place.position + o * Format<Block>::kApart, values);
  });
}

void DecodeRows(kw::Call call, const View& to, const View& from, int64_t length,
                const RowChoice& choice) {
  if (to.numel() == 0) return;
  Formats::Dispatch(from.dtype, [&]<class Block>() {
    DecodeKernel<Block>
        <<<Blocks(CeilDiv(to.numel() / 16, kBlockThreads)), kBlockThreads, 0, StreamOf(call)>>>(
            to.data, TypeOf(to.dtype), from.data, length, choice);
  });
}

void Dequantize(kw::Call call) { Decode(call, call.output(), call.input(0)); }

void IndexSelectBlocks(kw::Call call) {
  const View x = call.input(0), index = call.input(1), y = call.output();
  const int axis = call.input(0).axis(call.attr(0).integer());
  RowChoice choice{
      {}, index.data, TypeOf(index.dtype), x.dims[axis] - 1, x.strides[axis], ErrorWord(call)};
  for (int i = 0; i + 1 < y.rank; ++i) {
    choice.rows.Push({y.dims[i], {i == axis ? 0 : x.strides[i], i == axis ? index.row_step() : 0}});
  }
  if (choice.error != nullptr) DecodeRows(call, y, x, y.row_length(), choice);
}

// A thread keeps 16 values of x in registers while it goes down this many rows of weights, whose
// loads are all in flight together.
constexpr int kWeightRows = 8;
constexpr int kProductThreads = 128;

// Leaves in sums[0] the warp's total of sums[lane % kCount]. Each round trades half of the values,
// so this takes about one shuffle for each, and not five.
template <int kCount>
__device__ void SumAcrossWarp(float (&sums)[kCount]) {
#pragma unroll
  for (int half = kCount / 2; half > 0; half /= 2) {
    const bool upper = (threadIdx.x & half) != 0;
#pragma unroll
    for (int i = 0; i < half; ++i) {
      const float kept = upper ? sums[i + half] : sums[i], given = upper ? sums[i] : sums[i + half];
      sums[i] = kept + __shfl_xor_sync(kWholeWarp, given, half);
    }
  }
#pragma unroll
  for (int apart = kCount; apart < kWarp; apart *= 2) {
    sums[0] += __shfl_xor_sync(kWholeWarp, sums[0], apart);
  }
}

// The values of x that meet a unit's two octets, ready to be multiplied by codes less `kZero`.
template <int kZero>
struct ExactFactors {
  __device__ explicit ExactFactors(const std::array<Floats, 2>& x) : values(x) {}

  __device__ float Times(int o, const Octet& octet) const {
    float dot = 0;
    Unrolled<8>([&](int k) { dot += Centered<kZero>(octet.codes, k) * values[o][k]; });
    return octet.scale * dot;
  }

  std::array<Floats, 2> values;
};

// The same as whole multiples of one step, of which an instruction takes two, and converts no code.
template <int kZero>
struct RoundedFactors {
  __device__ explicit RoundedFactors(const std::array<Floats, 2>& x) {
    // As bits, NaN is the largest, and it reaches the result through the step.
    uint32_t largest = 0;
    Unrolled<16>([&](int k) { largest = max(largest, __float_as_uint(fabsf(x[k / 8][k % 8]))); });
    const uint32_t power = min(max(largest & 0xFF << 23, 1 << 23), 253 << 23);
    const float reciprocal = __uint_as_float((254 << 23) - power);
    step = __uint_as_float(power) * (1.0F / 8191) + 0 * __uint_as_float(largest);
    // Adding 1.5 * 2^23 rounds a value, and leaves it in the low bits.
    const auto whole = [&](float v) {
      return __float_as_uint(fmaf(v * reciprocal, 8191, 0x1.8p23F));
    };
    Unrolled<8>([&](int i) {
      const Floats& values = x[i / 4];
      pairs[i / 4][i % 4] =
          __byte_perm(whole(values[i % 4 * 2]), whole(values[i % 4 * 2 + 1]), 0x5410);
    });
    constexpr uint32_t kZeros = kZero * 0x01010101U;
    Unrolled<2>([&](int o) { starts[o] = kZero == 0 ? 0 : -Dot(o, {kZeros, kZeros}, 0); });
  }

  __device__ int Dot(int o, Bytes codes, int dot) const {
    Unrolled<2>([&](int i) {
      const uint32_t four = i == 0 ? codes.low : codes.high;
      asm("dp2a.lo.s32.u32 %0, %1, %2, %0;" : "+r"(dot) : "r"(pairs[o][2 * i]), "r"(four));
      asm("dp2a.hi.s32.u32 %0, %1, %2, %0;" : "+r"(dot) : "r"(pairs[o][2 * i + 1]), "r"(four));
    });
    return dot;
  }

  __device__ float Times(int o, const Octet& octet) const {
    return octet.scale * Dot(o, octet.codes, starts[o]) * step;
  }

  uint32_t pairs[2][4];
  int starts[2];
  float step;
};

template <class Block, class Factors>
__global__ void __launch_bounds__(kProductThreads, 4)
    ProductKernel(Row y, const std::byte* x, Type type, const std::byte* w, unsigned rows,
                  int64_t n, unsigned units) {
  using F = Format<Block>;
  using Place = UnitPlace<Block, uint32_t>;
  // Neighbouring blocks take the same weights for each row of x, so those come from the cache.
  const int64_t row = blockIdx.x % rows, first = blockIdx.x / rows * int64_t{kWeightRows};
  const uint32_t pitch = Place(units).offset;
  const int last = static_cast<int>(std::min<int64_t>(n - first, kWeightRows)) - 1;
  w += first * pitch;

  float sums[kWeightRows] = {};
  for (unsigned u = threadIdx.x; u < units; u += kProductThreads) {
    const Place place(u);
    Unit weights[kWeightRows];
    Unrolled<kWeightRows>([&](int r) {
      weights[r] = F::Read({w, min(r, last) * pitch + place.offset}, place.unit);
    });
    const int64_t at = row * units * 16 + place.position;
    const std::array values{LoadEight(type, x, at), LoadEight(type, x, at + F::kApart)};
    const Factors factors(values);
    float totals[2] = {};
    Unrolled<16>([&](int k) { totals[k / 8] += values[k / 8][k % 8]; });
    Unrolled<2 * kWeightRows>([&](int i) {
      const Octet& octet = weights[i / 2][i % 2];
      sums[i / 2] += factors.Times(i % 2, octet);
      if (F::kHasMinimum) sums[i / 2] -= octet.minimum * totals[i % 2];
    });
  }

  __shared__ float of_warp[kProductThreads / kWarp][kWeightRows];
  SumAcrossWarp(sums);
  if (threadIdx.x % kWarp < kWeightRows)
    of_warp[threadIdx.x / kWarp][threadIdx.x % kWarp] = sums[0];
  __syncthreads();
  if (threadIdx.x > last) return;
  float total = 0;
  Unrolled<kProductThreads / kWarp>([&](int warp) { total += of_warp[warp][threadIdx.x]; });
  y.Set(row * n + first + threadIdx.x, total);
}

KEYWAY_KERNELS(Kernel<Dequantize>("dequantize"), Kernel<IndexSelectBlocks>("index_select_blocks"));

}  // namespace

void Decode(kw::Call call, const View& to, const View& from) {
  DecodeRows(call, to, from, to.numel(), {});
}

void MultiplyBlocks(kw::Call call, const View& y, const View& x, const View& w, bool exact) {
  const int64_t rows = y.dims[0], n = y.dims[1], units = x.dims[1] / 16;
  if (units == 0) return Fill(call, y);
  Formats::Dispatch(w.dtype, [&]<class Block>() {
    constexpr int kZero = Format<Block>::kZero;
    const auto kernel = exact ? ProductKernel<Block, ExactFactors<kZero>>
                              : ProductKernel<Block, RoundedFactors<kZero>>;
    kernel<<<Blocks(CeilDiv(n, kWeightRows) * rows), kProductThreads, 0, StreamOf(call)>>>(
        y, x.data, TypeOf(x.dtype), w.data, rows, n, units);
  });
}

void MultiplyFloats(kw::Call call, const View& y, const View& x, const View& w, const View& bias) {
  const int64_t rows = y.dims[0], n = y.dims[1], x_pitch = x.strides[0], w_pitch = w.strides[0];
  const Row results = y, factors = x, weights = w, addends = bias;
  ForEachRow<RowBounds{256}>(call, rows * n, x.dims[1], [=] __device__(Team & team) {
    const int64_t row = team.row() % rows, column = team.row() / rows;
    float total = 0;
    team.Sweep([&](const Stretch& stretch) {
      total +=
          (weights + column * w_pitch).Load(stretch).Dot((factors + row * x_pitch).Load(stretch));
    });
    total = team.Sum(total);
    if (team.leads()) results.Set(row * n + column, addends ? total + addends[column] : total);
  });
}

}  // namespace keyway::cuda
