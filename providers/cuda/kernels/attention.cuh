// A call of flash_attn or paged_attn, as the attention kernels see it.
#pragma once

#include <cfloat>

#include "cuda/kernels/tile.cuh"

namespace keyway::cuda {

// An operand, broadcast to rank 4.
struct Heads {
  Heads() = default;
  Heads(const View& view) : data(view.data), type(TypeOf(view.dtype)) {
    const Strides broadcast = view.Broadcast(4);
    std::copy_n(broadcast.begin(), 4, strides);
  }

  __device__ std::byte* At(int64_t batch, int64_t head, int64_t position) const {
    return data + batch * strides[0] + head * strides[1] + position * strides[2];
  }
  __device__ Row RowAt(int64_t batch, int64_t head, int64_t position) const {
    return {At(batch, head, position), strides[3], type};
  }

  // Whether every row can be read `bytes` at a time.
  bool AlignedTo(int64_t bytes) const {
    return (Addresses(data) | strides[0] | strides[1] | strides[2]) % bytes == 0;
  }

  std::byte* data = nullptr;
  Type type{};
  int64_t strides[4] = {};
};

// What one query sees: the keys from `first` up to `end`.
struct Query {
  int64_t head, index;
  int64_t first, end;
  // ALiBi's bias is measured from the last key that the query sees, and not from the query, or its
  // rounding would swamp the scores that matter. The sink is moved by as much.
  float slope, sink;
  Row mask;
};

// The state of a softmax over some of the keys.
struct Weights {
  float largest, total;
};

struct Attention {
  Attention(kw::Call call, bool paged)
      : q(call.input(0)), k(call.input(1)), v(call.input(2)), y(call.output()) {
    const kw::Tensor keys = call.input(1), given_lengths = call.input(paged ? 4 : 3);
    batch = call.input(0).dim(0);
    queries = call.input(0).dim(2);
    depth = static_cast<int>(call.input(0).dim(3));
    width = static_cast<int>(call.output().dim(3));
    kv_heads = keys.dim(paged ? 2 : 1);
    group = call.input(0).dim(1) / kv_heads;
    lengths = View(given_lengths);
    alibi = View(call.input(5));
    scale = call.attr(paged ? 0 : 1).real();
    if (const kw::Attr cap = call.attr(paged ? 1 : 4)) softcap = cap.real();
    if (paged) {
      table = View(call.input(3));
      blocks = keys.dim(0);
      block_size = keys.dim(1);
      capacity = call.input(3).dim(1) * block_size;
      right = 0;
      for (Heads* cache : {&k, &v}) std::swap(cache->strides[1], cache->strides[2]);
    } else {
      capacity = keys.dim(2);
      mask = View(call.input(4));
      sinks = View(call.input(6));
      if (call.attr(2)) left = call.attr(2).integer();
      if (call.attr(3)) right = call.attr(3).integer();
      if (call.attr(0).flag()) right = 0;
    }
    // Wider windows hide nothing more, and sums with them could overflow.
    left = std::min(left, capacity);
    right = std::min(right, queries);
  }

  // The queries that share a head of k and v are numbered by position, and then by head.
  __host__ __device__ int64_t sharers() const { return queries * group; }

  // A bad length reads as 0.
  __device__ int64_t Length(int64_t b) const {
    if (lengths.data == nullptr) return capacity;
    const int64_t length = LoadIndex(lengths.type, lengths.data + b * lengths.strides[3]);
    return InRange(length, capacity, error) ? length : 0;
  }

  __device__ Query QueryOf(int64_t b, int64_t kv_head, int64_t sharer, int64_t length) const {
    Query query{kv_head * group + sharer % group, sharer / group};
    const int64_t p = query.index + length - queries;
    query.first = std::max<int64_t>(p - left, 0);
    query.end = std::clamp<int64_t>(p + right + 1, 0, length);
    query.slope = alibi ? alibi[query.head] : 0;
    query.sink = sinks ? sinks[query.head] - query.slope * (query.end - 1 - p) : -INFINITY;
    if (mask.data != nullptr) query.mask = mask.RowAt(b, query.head, query.index);
    return query;
  }

  // Where key j of a sequence lies, as its first and third coordinates in k and v. The first is
  // negative if the block table names no block.
  __device__ longlong2 Locate(int64_t b, int64_t j) const {
    if (block_size == 0) return {b, j};
    const int64_t block =
        LoadIndex(table.type, table.At(0, 0, b) + j / block_size * table.strides[3]);
    return {InRange(block, blocks - 1, error) ? block : -1, j % block_size};
  }

  // The score of key j, from its product with the query.
  __device__ float Score(const Query& query, int64_t j, float product) const {
    if (j < query.first || j >= query.end) return -INFINITY;
    float score = product * scale;
    if (softcap != 0) score = softcap * tanhf(score / softcap);
    if (alibi) score += query.slope * (j + 1 - query.end);
    return query.mask ? score + query.mask[j] : score;
  }

  // What turns the query's weighted sum of values into its result.
  __device__ static float Normalizer(const Query& query, Weights weights) {
    const float largest = fmaxf(weights.largest, query.sink);
    const float kept = ExpOfShifted(weights.largest - largest);
    const float total = weights.total * kept + ExpOfShifted(query.sink - largest);
    return total == 0 ? 0 : kept / total;
  }

  // In a paged cache, the first axis is the block and the third is the slot.
  Heads q, k, v, y, mask, lengths, table;
  Row alibi, sinks;
  int64_t batch, kv_heads, group, queries, capacity;
  int depth, width;
  // Zero unless the cache is paged.
  int64_t blocks = 0, block_size = 0;
  int64_t left = INT64_MAX, right = INT64_MAX;
  float scale, softcap = 0;
  kw_status* error = nullptr;
};

// When there are too few blocks to fill the GPU, as in decoding, several split the keys. Each
// leaves here, for each of its queries, a weighted sum of values and its weights.
struct KeySplits {
  static constexpr int64_t kBlocks = 1024, kMost = 64, kGrain = 128, kRoom = 16384;

  KeySplits(const Attention& a, kw::Workspace& workspace)
      : rows(a.batch * a.kv_heads * a.sharers()),
        most(std::min(CeilDiv(a.capacity, kGrain), int64_t{kMost})) {
    // A smaller call may split more, so this is a bound that only grows with the shapes.
    const int64_t room = std::min(rows * most, int64_t{kRoom});
    sums = workspace.Take<float>(room * a.width);
    weights = workspace.Take<Weights>(room);
  }

  // For blocks of so many queries. Its second axis is the split.
  dim3 Grid(const Attention& a, int queries) const {
    const int64_t blocks = a.batch * a.kv_heads * CeilDiv(a.sharers(), queries);
    return {Blocks(blocks),
            Blocks(std::max<int64_t>(std::min({kBlocks / blocks, kRoom / rows, most}), 1))};
  }

  int64_t rows, most;
  float* sums;
  Weights* weights;
};

// The work of one block: up to kQueries that share a head of k and v, and a range of its keys.
template <int kQueries>
struct Assignment {
  // All threads of the block make it together.
  __device__ explicit Assignment(const Attention& a) {
    __shared__ alignas(Query) std::byte memory[kQueries * sizeof(Query)];
    queries = &As<Query>(memory);
    // The last queries see the most keys, so they start first.
    const int64_t per_head = CeilDiv(a.sharers(), kQueries), pair = blockIdx.x / per_head;
    const int64_t first = (per_head - 1 - blockIdx.x % per_head) * kQueries;
    b = pair / a.kv_heads;
    kv_head = pair % a.kv_heads;
    first_row = pair * a.sharers() + first;
    count = static_cast<int>(std::min<int64_t>(a.sharers() - first, kQueries));
    if (const int t = threadIdx.x; t < kQueries) {
      queries[t] = a.QueryOf(b, kv_head, first + min(t, count - 1), a.Length(b));
    }
    __syncthreads();
    const int64_t seen = std::max<int64_t>(queries[count - 1].end - queries[0].first, 0);
    const int64_t share = CeilDiv(CeilDiv(seen, KeySplits::kGrain), gridDim.y) * KeySplits::kGrain;
    begin = queries[0].first + blockIdx.y * share;
    end = std::min(begin + share, queries[count - 1].end);
  }

  // Calls write(row, factor): the r-th query's weighted sum, times the factor, belongs in that row.
  template <class Write>
  __device__ void Deliver(const Attention& a, const KeySplits& splits, int r, Weights weights,
                          Write write) const {
    const Query& query = queries[r];
    Row row = a.y.RowAt(b, query.head, query.index);
    float factor = Attention::Normalizer(query, weights);
    if (gridDim.y > 1) {
      const int64_t part = (first_row + r) * gridDim.y + blockIdx.y;
      splits.weights[part] = weights;
      row = {reinterpret_cast<std::byte*>(splits.sums + part * a.width), sizeof(float), Type::kF32};
      factor = 1;
    }
    write(row, factor);
  }

  // Past `count`, they repeat the last.
  Query* queries;
  int count;
  int64_t b, kv_head, first_row, begin, end;
};

// Launches the kernel for tensor cores and returns its number of splits, or 0 if it cannot serve.
int AttendOnTensorCores(kw::Call call, const Attention& a, const KeySplits& splits);

}  // namespace keyway::cuda
