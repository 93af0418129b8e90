// Attention on tensor cores, for f16 and bf16 heads of 64 or 128 channels, at the standard tier.
//
// Products of narrow floats are exact there. What other kernels lose is in rounding the weights, so
// this one multiplies the values by both the rounded weights and what the rounding left over.
//
// A warp has 16 queries. In the layout of the mma instruction, a thread holds two neighbouring
// columns of each 8, in rows lane / 4 and lane / 4 + 8.
#include "cuda/kernels/attention.cuh"

namespace keyway::cuda {
namespace mma {
namespace {

constexpr int kThreads = 128, kQueries = 64, kKeys = 64;

using Sums = std::array<float, 4>;
using Fragment = std::array<uint32_t, 4>;

// sums (16 x 8) += a (16 x 16) times b (16 x 8)
template <Type kType>
__device__ void MultiplyAdd(Sums& sums, const Fragment& a, uint32_t b0, uint32_t b1) {
#define KEYWAY_MMA(type)                                                     \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kType == Type::kF16) {
    KEYWAY_MMA("f16");
  } else {
    KEYWAY_MMA("bf16");
  }
#undef KEYWAY_MMA
}

// A tile of keys or values in shared memory.
template <int kDepth>
struct alignas(16) Shelf {
  // Starts the copy of the keys from `tile` on. Those past the end of the block's range are zeros.
  __device__ void Fetch(const Attention& a, const Heads& cache, const Assignment<kQueries>& work,
                        int64_t tile) {
    Unrolled<kKeys * 4 / kThreads>([&](int pass) {
      const int key = pass * kThreads / 4 + threadIdx.x / 4, channel = threadIdx.x % 4 * 8;
      const longlong2 place = tile + key < work.end ? a.Locate(work.b, tile + key) : longlong2{-1};
      const std::byte* const from =
          (place.x >= 0 ? cache.At(place.x, work.kv_head, place.y) : a.q.data) + 2 * channel;
      Unrolled<kDepth / 32>([&](int i) {
        asm volatile(
            "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(At(key, channel + 32 * i)),
            "l"(from + 64 * i), "r"(place.x >= 0 ? 16 : 0)
            : "memory");
      });
    });
  }

  // Waits until all that the block has fetched is there.
  __device__ static void Await() {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
  }

  // Four 8 x 8 matrices, each of whose rows one of eight threads names.
  template <bool kTransposed>
  __device__ Fragment Load(int key, int channel) const {
    Fragment f;
    if constexpr (kTransposed) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])
                   : "r"(At(key, channel)));
    } else {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])
                   : "r"(At(key, channel)));
    }
    return f;
  }

  __device__ uint32_t At(int key, int channel) const {
    return __cvta_generic_to_shared(&rows[key][channel]);
  }

  // The padding spreads a column over all banks.
  uint16_t rows[kKeys][kDepth + 8];
};

// Out of line, since most tiles need none of it.
__device__ __noinline__ float FullScore(const Attention& a, const Query& query, int64_t j,
                                        float product) {
  return a.Score(query, j, product);
}

// Over the four threads that share a row.
template <class Combine>
__device__ float AcrossRow(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(kWholeWarp, value, 1));
  return combine(value, __shfl_xor_sync(kWholeWarp, value, 2));
}

template <Type kType, int kDepth>
__global__ void __launch_bounds__(kThreads, 2)
    AttentionKernel(const __grid_constant__ Attention a, const KeySplits splits) {
  __shared__ Shelf<kDepth> keys, values;
  const Assignment<kQueries> work(a);
  const int lane = threadIdx.x % kWarp, first_query = threadIdx.x / kWarp * 16;
  const int row = first_query + lane / 4, column = lane % 4 * 2;
  // A warp with no queries still helps to fetch.
  const bool active = first_query < work.count;
  if (work.begin < work.end) keys.Fetch(a, a.k, work, work.begin);

  Fragment q[kDepth / 16];
  Unrolled<kDepth / 4>([&](int i) {
    const Query& query = work.queries[row + i % 2 * 8];
    q[i / 4][i % 4] =
        As<uint32_t>(a.q.At(work.b, query.head, query.index) + 2 * (i / 2 * 8 + column));
  });

  const bool only_scaled = a.softcap == 0 && !a.alibi && a.mask.data == nullptr;
  // Keeps small weights above f16's smallest step.
  constexpr float kLift = kType == Type::kF16 ? 0x1p15F : 1;
  Weights weights[2] = {{-FLT_MAX, 0}, {-FLT_MAX, 0}};
  Sums sums[kDepth / 8] = {};
  for (int64_t tile = work.begin; tile < work.end; tile += kKeys) {
    keys.Await();
    values.Fetch(a, a.v, work, tile);
    Fragment high[kKeys / 16], low[kKeys / 16];
    float kept[2];
    if (active) {
      Sums scores[kKeys / 8] = {};
      Unrolled<kDepth / 32 * kKeys / 8>([&](int i) {
        const int d = i / (kKeys / 8), n = i % (kKeys / 8);
        const Fragment k = keys.template Load<false>(8 * n + lane % 8, 32 * d + lane / 8 * 8);
        MultiplyAdd<kType>(scores[n], q[2 * d], k[0], k[1]);
        MultiplyAdd<kType>(scores[n], q[2 * d + 1], k[2], k[3]);
      });
      if (only_scaled && tile >= work.queries[first_query + 15].first &&
          tile + kKeys <= work.queries[first_query].end) {
        Unrolled<kKeys / 2>([&](int i) { scores[i / 4][i % 4] *= a.scale; });
      } else {
        Unrolled<kKeys / 2>([&](int i) {
          float& score = scores[i / 4][i % 4];
          score = FullScore(a, work.queries[row + i % 4 / 2 * 8], tile + i / 4 * 8 + column + i % 2,
                            score);
        });
      }
      Unrolled<2>([&](int half) {
        Weights& w = weights[half];
        float largest = w.largest;
        Unrolled<kKeys / 4>(
            [&](int i) { largest = fmaxf(largest, scores[i / 2][2 * half + i % 2]); });
        largest = AcrossRow(largest, [](float x, float y) { return fmaxf(x, y); });
        kept[half] = ExpOfShifted(w.largest - largest);
        float total = 0;
        Unrolled<kKeys / 8>([&](int n) {
          const float p0 = ExpOfShifted(scores[n][2 * half] - largest);
          const float p1 = ExpOfShifted(scores[n][2 * half + 1] - largest);
          total += p0 + p1;
          const float w0 = p0 * kLift, w1 = p1 * kLift;
          const float2 rounded = Unpack(kType, high[n / 2][n % 2 * 2 + half] = Pack(kType, w0, w1));
          low[n / 2][n % 2 * 2 + half] = Pack(kType, w0 - rounded.x, w1 - rounded.y);
        });
        w = {largest, w.total * kept[half] + total};
      });
    }

    values.Await();
    if (tile + kKeys < work.end) keys.Fetch(a, a.k, work, tile + kKeys);
    if (!active) continue;
    Unrolled<kDepth / 16>([&](int d) {
      // Tensor cores truncate as they add, so only one tile's sum is left to them.
      Sums parts[2] = {};
      Unrolled<kKeys / 16>([&](int n) {
        const Fragment v = values.template Load<true>(16 * n + lane % 16, 16 * d + lane / 16 * 8);
        Unrolled<2>([&](int i) { MultiplyAdd<kType>(parts[i], low[n], v[2 * i], v[2 * i + 1]); });
        Unrolled<2>([&](int i) { MultiplyAdd<kType>(parts[i], high[n], v[2 * i], v[2 * i + 1]); });
      });
      Unrolled<8>([&](int i) {
        float& sum = sums[2 * d + i / 4][i % 4];
        sum = sum * kept[i % 4 / 2] + parts[i / 4][i % 4];
      });
    });
  }

  Unrolled<2>([&](int half) {
    weights[half].total = AcrossRow(weights[half].total, [](float x, float y) { return x + y; });
    if (row + 8 * half >= work.count) return;
    work.Deliver(a, splits, row + 8 * half, weights[half], [&](const Row& y, float factor) {
      Unrolled<kDepth / 4>([&](int i) {
        y.Set(i / 2 * 8 + column + i % 2, sums[i / 2][2 * half + i % 2] * (factor / kLift));
      });
    });
  });
}

}  // namespace
}  // namespace mma

int AttendOnTensorCores(kw::Call call, const Attention& a, const KeySplits& splits) {
  const bool narrow = a.q.type != Type::kF32, f16 = a.q.type == Type::kF16;
  const bool aligned = a.q.AlignedTo(16) && a.k.AlignedTo(16) && a.v.AlignedTo(16);
  if (!narrow || !aligned || a.depth != a.width || (a.depth != 64 && a.depth != 128)) return 0;
  const auto kernel = a.depth == 64 ? f16 ? mma::AttentionKernel<Type::kF16, 64>
                                          : mma::AttentionKernel<Type::kBf16, 64>
                      : f16 ? mma::AttentionKernel<Type::kF16, 128>
                                    : mma::AttentionKernel<Type::kBf16, 128>;
  const dim3 grid = splits.Grid(a, mma::kQueries);
  kernel<<<grid, mma::kThreads, 0, StreamOf(call)>>>(a, splits);
  return static_cast<int>(grid.y);
}

}  // namespace keyway::cuda
