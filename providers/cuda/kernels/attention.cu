// flash_attn and paged_attn in f32 arithmetic, for any shape, dtype and option.
//
// A block takes a few queries that share a head of k and v, so that it reads each key once for all
// of them, and goes through the keys a tile at a time.
#include "cuda/kernels/attention.cuh"

namespace keyway::cuda {
namespace {

constexpr int kQueries = 8;
// Also the threads of a block: each scores one key, and then sums four channels of some values.
constexpr int kKeys = 128;

// Four channels of a key or a value. With a dtype as its argument it needs rows of whole, aligned
// quads.
template <Type kType>
__device__ float4 LoadQuad(const Heads& cache, const std::byte* row, int channel, int channels) {
  if constexpr (kType == Type::kF32) {
    return __ldg(&As<float4>(row + 4 * channel));
  } else if constexpr (kType != Type::kAny) {
    const uint2 pairs = __ldg(&As<uint2>(row + 2 * channel));
    const float2 a = Unpack(kType, pairs.x), b = Unpack(kType, pairs.y);
    return {a.x, a.y, b.x, b.y};
  } else {
    const auto at = [&](int i) {
      return channel + i < channels ? LoadFloat(cache.type, row + (channel + i) * cache.strides[3])
                                    : 0;
    };
    return {at(0), at(1), at(2), at(3)};
  }
}

__device__ void Prefetch(const std::byte* row, int64_t bytes) {
  for (int at = 0; at < bytes; at += kCacheLine) PrefetchLine(row + at);
}

__device__ float4 AddScaled(float4 sum, float factor, float4 v) {
  return {sum.x + factor * v.x, sum.y + factor * v.y, sum.z + factor * v.z, sum.w + factor * v.w};
}

template <class Combine>
__device__ float AcrossWarp(float value, Combine combine) {
  Unrolled<5>([&](int i) { value = combine(value, __shfl_xor_sync(kWholeWarp, value, 16 >> i)); });
  return value;
}

template <Type kType>
__global__ void __launch_bounds__(kKeys, 4)
    AttentionKernel(const __grid_constant__ Attention a, const KeySplits splits) {
  // The queries' channels, by quad and then by query.
  extern __shared__ float4 q_quads[];
  __shared__ float of_warp[kKeys / kWarp][kQueries];
  __shared__ alignas(16) float key_weights[kKeys][kQueries];
  __shared__ const std::byte* value_rows[kKeys];
  __shared__ float4 thread_sums[kQueries][kKeys];

  const Assignment<kQueries> work(a);
  const int t = threadIdx.x, depth_quads = CeilDiv(a.depth, 4), width_quads = CeilDiv(a.width, 4);
  for (int i = t; i < depth_quads * kQueries; i += kKeys) {
    const Query& query = work.queries[i % kQueries];
    q_quads[i] = LoadQuad<Type::kAny>(a.q, a.q.At(work.b, query.head, query.index),
                                      i / kQueries * 4, a.depth);
  }

  // The threads that have the same four channels divide a tile's values among them.
  const int crews = kKeys / width_quads, crew = t / width_quads, channel = t % width_quads * 4;

  float largest[kQueries], totals[kQueries] = {};
  Unrolled<kQueries>([&](int r) { largest[r] = -FLT_MAX, thread_sums[r][t] = {}; });
  for (int64_t tile = work.begin; tile < work.end; tile += kKeys) {
    const int64_t j = std::min(tile + t, work.end - 1);
    const longlong2 place = a.Locate(work.b, j);
    if (__syncthreads_or(place.x < 0)) return;
    const std::byte* const key = a.k.At(place.x, work.kv_head, place.y);
    value_rows[t] = a.v.At(place.x, work.kv_head, place.y);
    Prefetch(key, a.depth * a.k.strides[3]);
    Prefetch(value_rows[t], a.width * a.v.strides[3]);

    float scores[kQueries] = {};
    // In parts, since one running total over a long head would lose the scores' last digits.
    for (int first = 0; first < depth_quads; first += 4) {
      float4 k[4];
      Unrolled<4>([&](int i) {
        k[i] = LoadQuad<kType>(a.k, key, 4 * min(first + i, depth_quads - 1), a.depth);
      });
      float parts[kQueries] = {};
      Unrolled<4>([&](int i) {
        if (first + i >= depth_quads) return;
        Unrolled<kQueries>([&](int r) {
          const float4 q = q_quads[(first + i) * kQueries + r];
          parts[r] =
              fmaf(q.x, k[i].x, fmaf(q.y, k[i].y, fmaf(q.z, k[i].z, fmaf(q.w, k[i].w, parts[r]))));
        });
      });
      Unrolled<kQueries>([&](int r) { scores[r] += parts[r]; });
    }
    Unrolled<kQueries>([&](int r) {
      scores[r] = tile + t < work.end ? a.Score(work.queries[r], j, scores[r]) : -INFINITY;
      const float top = AcrossWarp(scores[r], [](float x, float y) { return fmaxf(x, y); });
      if (t % kWarp == 0) of_warp[t / kWarp][r] = top;
    });
    __syncthreads();
    Unrolled<kQueries>([&](int r) {
      const float before = largest[r];
      Unrolled<kKeys / kWarp>([&](int warp) { largest[r] = fmaxf(largest[r], of_warp[warp][r]); });
      const float kept = ExpOfShifted(before - largest[r]);
      key_weights[t][r] = ExpOfShifted(scores[r] - largest[r]);
      totals[r] = totals[r] * kept + key_weights[t][r];
      thread_sums[r][t] = AddScaled({}, kept, thread_sums[r][t]);
    });
    __syncthreads();

    const int keys = crew < crews ? static_cast<int>(std::min<int64_t>(work.end - tile, kKeys)) : 0;
    // A tile at a time, for the same reason.
    float4 sums[kQueries] = {};
#pragma unroll 4
    for (int i = crew; i < keys; i += crews) {
      const float4 v = LoadQuad<kType>(a.v, value_rows[i], channel, a.width);
      Unrolled<kQueries>([&](int r) { sums[r] = AddScaled(sums[r], key_weights[i][r], v); });
    }
    Unrolled<kQueries>(
        [&](int r) { thread_sums[r][t] = AddScaled(thread_sums[r][t], 1, sums[r]); });
  }

  // Each query's weights are gathered where those of the first key were.
  __syncthreads();
  Unrolled<kQueries>([&](int r) {
    const float total = AcrossWarp(totals[r], [](float x, float y) { return x + y; });
    if (t % kWarp == 0) of_warp[t / kWarp][r] = total;
    if (t == 0) key_weights[0][r] = largest[r];
  });
  __syncthreads();
  for (int i = t; i < work.count * a.width; i += kKeys) {
    const int r = i / a.width, d = i % a.width;
    Weights weights{key_weights[0][r], 0};
    Unrolled<kKeys / kWarp>([&](int warp) { weights.total += of_warp[warp][r]; });
    float sum = 0;
    for (int c = 0; c < crews; ++c) sum += (&thread_sums[r][c * width_quads].x)[d];
    work.Deliver(a, splits, r, weights,
                 [&](const Row& row, float factor) { row.Set(d, sum * factor); });
  }
}

void MergeSplits(kw::Call call, const Attention& a, const KeySplits& splits, int count) {
  ForEach(call, splits.rows * a.width, [=] __device__(int64_t i) {
    const int64_t row = i / a.width, d = i % a.width, pair = row / a.sharers();
    const int64_t b = pair / a.kv_heads;
    const Weights* const parts = splits.weights + row * count;
    Weights whole{-FLT_MAX, 0};
    for (int s = 0; s < count; ++s) whole.largest = fmaxf(whole.largest, parts[s].largest);
    float sum = 0;
    for (int s = 0; s < count; ++s) {
      const float kept = ExpOfShifted(parts[s].largest - whole.largest);
      whole.total += kept * parts[s].total;
      sum += kept * splits.sums[(row * count + s) * a.width + d];
    }
    const Query query = a.QueryOf(b, pair % a.kv_heads, row % a.sharers(), a.Length(b));
    a.y.RowAt(b, query.head, query.index).Set(d, sum * Attention::Normalizer(query, whole));
  });
}

template <bool kPaged>
struct AttentionScratch {
  AttentionScratch(kw::Call call, kw::Workspace& workspace)
      : attention(call, kPaged), splits(attention, workspace) {}

  Attention attention;
  KeySplits splits;
};

// Returns the number of splits.
int AttendInF32(kw::Call call, const Attention& a, const KeySplits& splits) {
  const int64_t quad = 4 * KW_BLOCK_BYTES(call.input(1).dtype());
  const bool quads = (a.depth | a.width) % 4 == 0 && a.k.AlignedTo(quad) && a.v.AlignedTo(quad);
  const auto kernel = quads && a.k.type == Type::kF32   ? AttentionKernel<Type::kF32>
                      : quads && a.k.type == Type::kF16 ? AttentionKernel<Type::kF16>
                      : quads                           ? AttentionKernel<Type::kBf16>
                                                        : AttentionKernel<Type::kAny>;
  const dim3 grid = splits.Grid(a, kQueries);
  kernel<<<grid, kKeys, CeilDiv(a.depth, 4) * kQueries * sizeof(float4), StreamOf(call)>>>(a,
                                                                                           splits);
  return static_cast<int>(grid.y);
}

template <bool kPaged>
void Attend(kw::Call call, AttentionScratch<kPaged> scratch) {
  Attention& a = scratch.attention;
  a.error = ErrorWord(call);
  if (a.error == nullptr) return;
  int count = AttendOnTensorCores(call, a, scratch.splits);
  if (count == 0) count = AttendInF32(call, a, scratch.splits);
  if (count > 1) MergeSplits(call, a, scratch.splits, count);
}

KEYWAY_KERNELS(Kernel<Attend<false>>("flash_attn"), Kernel<Attend<true>>("paged_attn"));

}  // namespace
}  // namespace keyway::cuda
