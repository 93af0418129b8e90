// Vectors run along the channels, and k and v are read once, where they lie. Memory is the limit,
// so it is never left idle: a tile of v is fetched while k is in use, and the next of k while v is.
#include "cpu/attention/narrow.h"

#include "cpu/attention/wide.h"
#include "cpu/gemm/layers.h"
#include "cpu/simd/merge.h"
#include "cpu/simd/run.h"

namespace keyway::cpu::attention {
namespace {

// How many vectors of sums a loop keeps, and for how many rows at most.
constexpr int kSumsAtOnce = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 16 : 8;
constexpr int kFewRowsAtOnce = 4;

// Dot products are finished for this many keys at a time, which is whole vectors at any width.
constexpr int64_t kKeysInRound = 16;

// The rows of some keys, and in step with them the rows to fetch meanwhile. Both are padded to
// whole rounds.
struct KeyRows {
  KeyRows(const Problem& p, kw::Tensor cache, const Stretch& own, kw::Tensor next_cache,
          const Stretch& next)
      : count(own.keys.size()),
        channels(cache.dim(3)),
        later_bytes(next_cache.dim(3) * KW_BLOCK_BYTES(next_cache.dtype())) {
    const int64_t padded = hwy::RoundUpTo(count, kKeysInRound);
    p.Locate(cache, own.group, own.keys, now);
    const Span next_keys = next.keys.Piece(next.keys.begin, count);
    std::fill(now + count, now + padded, now[count - 1]);
    if (!next_keys.empty()) p.Locate(next_cache, next.group, next_keys, later);
    std::copy(now + next_keys.size(), now + padded, later + next_keys.size());
  }

  HWY_INLINE void FetchLater(int64_t key, Span bytes) const {
    const std::byte* const row = later[key];
    for (int64_t at = bytes.begin; at < bytes.end; at += 64) __builtin_prefetch(row + at, 0, 2);
  }

  int64_t count, channels, later_bytes;
  const std::byte* now[kTileKeys];
  const std::byte* later[kTileKeys];
};

// Leaves each of a round's dot products spread over a vector, at (key * width + row).
template <class S, int kRows>
void SpreadDots(const KeyRows& keys, int64_t first, const Compute<S>* queries, int64_t width,
                Span fetched, Compute<S>* spread) {
  using T = Compute<S>;
  constexpr int kKeys = std::min(4, kSumsAtOnce / kRows);
  const int64_t stride = RowStride(keys.channels);
  for (int64_t key = 0; key < kKeysInRound; key += kKeys) {
    const S* rows[kKeys];
    const std::byte* later[kKeys];
    Vec<T> sums[kKeys][kRows];
#pragma GCC unroll 4
    for (int j = 0; j < kKeys; ++j) {
      later[j] = keys.later[first + key + j];
      rows[j] = reinterpret_cast<const S*>(keys.now[first + key + j]);
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r) sums[j][r] = hn::Zero(Tag<T>());
    }
    int64_t at = fetched.begin;
    Sweep<T>(keys.channels, [&](int64_t i, auto part) KEYWAY_INLINE {
      // A burst of fetches would stall, and then leave memory idle during the arithmetic.
      if (at < fetched.end && at - fetched.begin <= i * int64_t{sizeof(S)}) {
#pragma GCC unroll 4
        for (int j = 0; j < kKeys; ++j) __builtin_prefetch(later[j] + at, 0, 2);
        at += 64;
      }
      Vec<T> query[kRows];
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r) query[r] = Load(queries + r * stride + i);
#pragma GCC unroll 4
      for (int j = 0; j < kKeys; ++j) {
        const Vec<T> row = Load(rows[j] + i, part);
#pragma GCC unroll 4
        for (int r = 0; r < kRows; ++r) sums[j][r] = hn::MulAdd(query[r], row, sums[j][r]);
      }
    });
#pragma GCC unroll 4
    for (int j = 0; j < kKeys; ++j) {
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r)
        Store(sums[j][r], spread + ((key + j) * width + r) * kLanes<T>);
    }
  }
}

// Adds the weighted values to kRows rows of sums, in kVectors of channels from `first` on.
template <class S, int kRows, int kVectors, class Extent>
void AddValues(const KeyRows& values, int64_t first, Extent part, const Compute<S>* weights,
               int64_t width, const Compute<S>* shrink, Span fetched, Compute<S>* totals) {
  using T = Compute<S>;
  Vec<T> sums[kRows][kVectors];
#pragma GCC unroll 4
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) sums[r][j] = hn::Zero(Tag<T>());
  }
  for (int64_t key = 0; key < values.count; ++key, weights += width) {
    values.FetchLater(key, fetched);
    const S* const row = reinterpret_cast<const S*>(values.now[key]) + first;
    Vec<T> value[kVectors];
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) value[j] = Load(row + j * kLanes<T>, part);
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) {
      const Vec<T> weight = Splat(weights[r]);
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) sums[r][j] = hn::MulAdd(weight, value[j], sums[r][j]);
    }
  }
#pragma GCC unroll 4
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      T* const to = totals + r * RowStride(values.channels) + first + j * kLanes<T>;
      Store(hn::MulAdd(Load(to), Splat(shrink[r]), sums[r][j]), to);
    }
  }
}

// Calls body<S, kRows>(row) for each few rows of a strip. S is the type of k and v.
template <class T, class Body>
void ForFewRows(kw_dtype dtype, int64_t width, Body body) {
  DispatchComputedIn<T>(dtype, [&]<class S>() {
    if (width == 1) return body.template operator()<S, 1>(0);
    if (width == 2) return body.template operator()<S, 2>(0);
    for (int64_t row = 0; row < width; row += kFewRowsAtOnce) {
      body.template operator()<S, kFewRowsAtOnce>(row);
    }
  });
}

// The lines that start in one pass's share of a row, if passes share out `bytes` as they do
// `whole`.
Span ShareOf(int64_t bytes, Span pass, int64_t whole) {
  return {static_cast<int64_t>(hwy::RoundUpTo(bytes * pass.begin / whole, 64)),
          bytes * pass.end / whole};
}

}  // namespace

template <class T>
NarrowProducts<T>::NarrowProducts(const Problem& p, int64_t, kw::Workspace& workspace)
    : p_(p),
      queries_(workspace.TakePerWorker<T>(kStripRows * RowStride(p.key_size))),
      sums_(workspace.TakePerWorker<T>(kStripRows * RowStride(p.value_size))),
      scores_(workspace.TakePerWorker<T>(kStripRows * kTileKeys)),
      next_(workspace.TakePerWorker<Stretch>(1)) {}

template <class T>
void NarrowProducts<T>::LoadStrip(int64_t, const Strip<T>& strip, int worker) const {
  const int64_t stride = RowStride(p_.key_size), spare = strip.width() - strip.rows();
  WidenRows(p_, p_.q, strip.block(), queries_[worker]);
  SetAll(queries_[worker] + strip.rows() * stride, spare * stride, T{0});
  SetAll(sums_[worker], strip.width() * RowStride(p_.value_size), T{0});
}

template <class T>
T* NarrowProducts<T>::Score(int64_t, const Strip<T>& strip, Span keys, Prefetcher&,
                            int worker) const {
  const int64_t width = strip.width();
  const Stretch own{strip.block().group, keys};
  const KeyRows rows(p_, p_.k, own, p_.v, own);
  alignas(64) T spread[kKeysInRound * kStripRows * kLanes<T>];
  for (int64_t first = 0; first < rows.count; first += kKeysInRound) {
    ForFewRows<T>(p_.k.dtype(), width, [&]<class S, int kRows>(int64_t row) {
      SpreadDots<S, kRows>(rows, first, queries_[worker] + row * RowStride(p_.key_size), width,
                           ShareOf(rows.later_bytes, {row, row + kRows}, width),
                           spread + row * kLanes<T>);
    });
    for (int64_t i = 0; i < kKeysInRound * width; i += kLanes<T>) {
      const auto products = [&](int64_t j)
                                KEYWAY_INLINE { return Load(spread + (i + j) * kLanes<T>); };
      Store(MergeTree<T>(products), scores_[worker] + first * width + i);
    }
  }
  return scores_[worker];
}

template <class T>
void NarrowProducts<T>::Gather(int64_t, Strip<T>& strip, Span keys, Prefetcher&, int worker) const {
  strip.Weigh(scores_[worker], keys.size());

  const int64_t width = strip.width(), channels = p_.value_size;
  const KeyRows rows(p_, p_.v, {strip.block().group, keys}, p_.k, *next_[worker]);
  ForFewRows<T>(p_.v.dtype(), width, [&]<class S, int kRows>(int64_t row) {
    const auto add = [&]<int kVectors>(int64_t first, auto part) {
      const int64_t end = std::min(first + kVectors * kLanes<T>, channels);
      const Span pass{row * channels + first * kRows, row * channels + end * kRows};
      AddValues<S, kRows, kVectors>(rows, first, part, scores_[worker] + row, width,
                                    strip.shrink + row,
                                    ShareOf(rows.later_bytes, pass, width * channels),
                                    sums_[worker] + row * RowStride(channels));
      return end;
    };
    constexpr int kVectors = std::min(4, kSumsAtOnce / kRows);
    int64_t first = 0;
    while (first + kVectors * kLanes<T> <= channels) {
      first = add.template operator()<kVectors>(first, Whole());
    }
    while (first < channels) {
      first = add.template operator()<1>(first, Part{std::min(kLanes<T>, channels - first)});
    }
  });
}

template class NarrowProducts<float>;
template class NarrowProducts<double>;

}  // namespace keyway::cpu::attention
