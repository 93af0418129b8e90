// Loads blocks and tiles, and makes the scores of their strips.
#include "cpu/attention/tiles.h"

#include <algorithm>
#include <cstring>

#include "cpu/gemm/blocking.h"
#include "cpu/simd/convert.h"
#include "cpu/simd/math.h"
#include "cpu/simd/prefetch.h"
#include "cpu/simd/run.h"
#include "keyway/cpp/scalar.hpp"

namespace keyway::cpu::attention {
namespace {

// `keys`, less the runs at each end that `mask` hides.
template <class T>
Span Unmasked(const T* mask, Span keys) {
  const auto all_hidden = [&](int64_t j) {
    return hn::AllTrue(Tag<T>(), Load(mask + j) == Splat(-kInfinity<T>));
  };
  while (keys.size() >= kLanes<T> && all_hidden(keys.begin)) keys.begin += kLanes<T>;
  while (keys.size() >= kLanes<T> && all_hidden(keys.end - kLanes<T>)) keys.end -= kLanes<T>;
  while (!keys.empty() && mask[keys.end - 1] == -kInfinity<T>) --keys.end;
  return keys;
}

template <class T>
T ElementOr(kw::Tensor tensor, int64_t index, T absent) {
  return tensor ? static_cast<T>(kw::Load(tensor.dtype(), tensor.at(index))) : absent;
}

}  // namespace

template <class T>
TileBuffers<T>::TileBuffers(const Problem& problem, kw::Workspace& workspace) {
  const int64_t block = std::min(problem.rows, kBlockRows);
  const int64_t tile = std::min(problem.capacity, kTileKeys);
  const int64_t strip = std::min(block, kStripRows) * kStripStride;
  const int64_t key_size = problem.key_size, value_size = problem.value_size;
  const bool packs = problem.rows > kFewRows;
  const auto take = [&](bool needed, int64_t count) {
    return workspace.TakePerWorker<T>(needed ? count : 0);
  };
  rows = workspace.TakePerWorker<Row<T>>(block);
  queries = take(true, block * key_size);
  scores = take(true, strip);
  mask = take(bool{problem.mask}, strip);
  cap_slopes = take(problem.dy && problem.softcap != 0, strip);
  packed_keys = take(packs, PackedSize<T>(key_size, tile));
  packed_values =
      take(packs, std::max(PackedSize<T>(tile, value_size), PackedSize<T>(value_size, tile)));
  // Each product has one side for a strip's rows, one for keys and one for channels.
  const int64_t few = std::min(block, kStripRows), channels = std::max(key_size, value_size);
  gemm =
      take(true, std::max({GemmScratch<T>(few, tile, channels), GemmScratch<T>(few, channels, tile),
                           GemmScratch<T>(tile, channels, few)}));
  const int64_t gathered =
      problem.block_table ? tile * key_size * KW_BLOCK_BYTES(problem.k.dtype()) : 0;
  paged_keys = workspace.TakePerWorker<std::byte>(gathered);
  paged_values = workspace.TakePerWorker<std::byte>(gathered);
}

template <class T>
void Tiles<T>::LoadBlock(const Block& block) {
  const Problem& p = problem_;
  const int64_t batch = block.group.batch;
  block_ = block;
  keys_seen_ = {};
  T* const queries = buffers_.queries[worker_];
  p.ForEachRow(block, [&](int64_t r, int64_t head, int64_t query) {
    T* const to = queries + r * p.key_size;
    const T* const from = Widened(p.q.dtype(), p.q.at(batch, head, query),
                                  KW_BLOCK_BYTES(p.q.dtype()), to, p.key_size);
    ScaleRun(from, static_cast<T>(p.scale), to, p.key_size);

    Row<T>& row = rows_[r];
    row.keys = p.KeysSeenBy(block.group, query);
    row.mask = p.mask.data() + batch * p.mask_strides[0] + head * p.mask_strides[1] +
               query * p.mask_strides[2];
    // ALiBi's distances are taken from the row's last key instead of its position. That shifts all
    // its scores alike, and keeps small those that matter, which would otherwise lose their low
    // bits.
    row.slope = ElementOr<T>(p.alibi, head, 0);
    row.sink = ElementOr(p.sinks, head, -kInfinity<T>) -
               row.slope * static_cast<T>(row.keys.end - 1 - p.Position(block.group, query));
    keys_seen_ = keys_seen_.Join(row.keys);
  });
}

template <class T>
Matrix Tiles<T>::TileOf(kw::Tensor cache, std::byte* gathered) const {
  const kw::Tensor table = problem_.block_table;
  if (!table) return MatrixOf(cache, tile_group_.batch, tile_group_.kv_head, tile_.begin);

  const int64_t element = KW_BLOCK_BYTES(cache.dtype()), row_bytes = cache.dim(3) * element;
  const std::byte* rows[kTileKeys];
  const int64_t count = tile_.size();
  int64_t page = tile_.begin / cache.dim(1), slot = tile_.begin % cache.dim(1);
  for (int64_t j = 0; j < count; ++page, slot = 0) {
    const int64_t block = kw::LoadInteger(table.dtype(), table.at(tile_group_.batch, page));
    while (slot < cache.dim(1) && j < count)
      rows[j++] = cache.at(block, slot++, tile_group_.kv_head);
  }
  constexpr int64_t kAhead = 16;
  for (int64_t j = -kAhead; j < count; ++j) {
    if (j + kAhead < count) Prefetch(rows[j + kAhead], row_bytes);
    if (j >= 0) std::memcpy(gathered + j * row_bytes, rows[j], row_bytes);
  }
  return {gathered, cache.dtype(), row_bytes, element};
}

template <class T>
Matrix Tiles<T>::Factor(int64_t k, int64_t n, const Matrix& b, T* storage) const {
  return packs_ ? Pack(k, n, b, storage) : b;
}

template <class T>
void Tiles<T>::LoadTile(const Group& group, Span keys, int64_t uses) {
  tile_group_ = group;
  tile_ = keys;
  packs_ = uses > kFewRows;
  keys_ = TileOf(problem_.k, buffers_.paged_keys[worker_]);
  transposed_keys_ =
      Factor(problem_.key_size, keys.size(), keys_.Transposed(), buffers_.packed_keys[worker_]);
}

template <class T>
Matrix Tiles<T>::LoadValues() {
  return Factor(tile_.size(), problem_.value_size,
                TileOf(problem_.v, buffers_.paged_values[worker_]),
                buffers_.packed_values[worker_]);
}

template <class T>
Matrix Tiles<T>::LoadTransposedValues() {
  return Factor(problem_.value_size, tile_.size(),
                TileOf(problem_.v, buffers_.paged_values[worker_]).Transposed(),
                buffers_.packed_values[worker_]);
}

template <class T>
Strip Tiles<T>::Score(Span rows) {
  const Problem& p = problem_;
  Strip strip{rows, {}};
  Span seen[kStripRows];
  const T* masks[kStripRows] = {};
  for (int64_t r = 0; r < rows.size(); ++r) {
    const Row<T>& row = rows_[rows.begin + r];
    const Span keys = row.keys.Within(tile_);
    seen[r] = {keys.begin - tile_.begin, keys.end - tile_.begin};
    if (row.mask != nullptr && !keys.empty()) {
      masks[r] = Widened(p.mask.dtype(), row.mask + tile_.begin * p.mask_strides[3],
                         p.mask_strides[3], buffers_.mask[worker_] + r * kStripStride, seen[r].end);
      seen[r] = Unmasked(masks[r], seen[r]);
    }
    strip.keys = strip.keys.Join(seen[r]);
  }
  if (strip.keys.empty()) return strip;

  // A packed factor can only be entered at the start of a panel.
  const int64_t first = strip.keys.begin -= strip.keys.begin % kPanelWidth<T>;
  Multiply({.m = rows.size(),
            .n = strip.keys.size(),
            .k = p.key_size,
            .a = queries().From(rows.begin, 0),
            .b = transposed_keys_.From(0, first),
            .c = RowMajor(scores(), kStripStride)});

  const int64_t padded = hwy::RoundUpTo(strip.keys.size(), kLanes<T>);
  const bool adjusts = p.softcap != 0 || p.alibi || p.mask;
  for (int64_t r = 0; r < rows.size(); ++r) {
    if (seen[r].empty()) {
      SetAll(scores(r), padded, -kInfinity<T>);
      continue;
    }
    const int64_t before = seen[r].begin - first, through = seen[r].end - first;
    SetAll(scores(r), before, -kInfinity<T>);
    SetAll(scores(r) + through, padded - through, -kInfinity<T>);
    if (adjusts) {
      Adjust(rows_[rows.begin + r], seen[r], masks[r], scores(r) + before, cap_slopes(r) + before);
    }
  }
  return strip;
}

// `mask` starts with the tile, and the other two with `keys`.
template <class T>
void Tiles<T>::Adjust(const Row<T>& row, Span keys, const T* mask, T* scores, T* cap_slopes) const {
  const T cap = static_cast<T>(problem_.softcap);
  const bool keeps_slopes{problem_.dy}, has_alibi{problem_.alibi};
  const Vec<T> inverse_cap = Splat<T>(cap == 0 ? 0 : 1 / problem_.softcap),
               slope = Splat(row.slope);
  Vec<T> distance =
      hn::Iota(Tag<T>(), static_cast<T>(tile_.begin + keys.begin - (row.keys.end - 1)));
  Sweep<T>(keys.size(), [&](int64_t j, auto part) KEYWAY_INLINE {
    Vec<T> score = Load(scores + j, part);
    if (cap != 0) {
      const Vec<T> squashed = Tanh(score * inverse_cap);
      score = squashed * Splat(cap);
      if (keeps_slopes) Store(hn::NegMulAdd(squashed, squashed, Splat<T>(1)), cap_slopes + j, part);
    }
    if (has_alibi) score = hn::MulAdd(slope, distance, score);
    if (mask != nullptr) score += Load(mask + keys.begin + j, part);
    Store(score, scores + j, part);
    distance += Splat<T>(kLanes<T>);
  });
}

template struct TileBuffers<float>;
template struct TileBuffers<double>;
template class Tiles<float>;
template class Tiles<double>;

}  // namespace keyway::cpu::attention
