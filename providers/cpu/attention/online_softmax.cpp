// The online softmax: whenever a row's largest score grows, what it has summed shrinks to match.
#include "cpu/attention/online_softmax.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/simd/math.h"
#include "cpu/simd/run.h"

namespace keyway::cpu::attention {

template <class T>
void Running<T>::Attend(Tiles<T>& tiles, Span keys, bool with_sinks) const {
  std::fill_n(sums, rows * value_size, 0);
  for (int64_t r = 0; r < rows; ++r) {
    // `largest` is never -inf, so that a hidden key's weight is always e^-inf and not NaN.
    const bool has_sink = with_sinks && tiles.sink(r) != -kInfinity<T>;
    largest[r] = has_sink ? tiles.sink(r) : std::numeric_limits<T>::lowest();
    total[r] = has_sink ? 1 : 0;
  }
  for (int64_t key = keys.begin; key < keys.end; key += kTileKeys) {
    tiles.LoadTile(tiles.block().group, keys.Piece(key, kTileKeys), rows);
    const Matrix values = value_size > 0 ? tiles.LoadValues() : Matrix();
    tiles.ForEachStrip([&](const Strip& strip) {
      Exponentiate(tiles, strip);
      if (value_size == 0) return;
      tiles.Multiply({.m = strip.rows.size(),
                      .n = value_size,
                      .k = strip.keys.size(),
                      .a = RowMajor(tiles.scores(), kStripStride),
                      .b = values.From(strip.keys.begin, 0),
                      .c = RowMajor(sum(strip.rows.begin), value_size),
                      .accumulate = true});
    });
  }
}

// Turns the strip's scores into weights. Each step runs over all the rows before the next begins,
// so that no row waits for its own reduction.
template <class T>
void Running<T>::Exponentiate(const Tiles<T>& tiles, const Strip& strip) const {
  const int64_t count = strip.rows.size(), width = strip.keys.size(), first = strip.rows.begin;
  T* const first_scores = tiles.scores();
  T peaks[kStripRows], shrink[kStripRows];
  for (int64_t r = 0; r < count; ++r) {
    const T* const scores = first_scores + r * kStripStride;
    // A NaN may be lost here, but its weight will be NaN all the same.
    Vec<T> even = Splat(largest[first + r]), odd = even;
    int64_t j = 0;
    for (; j + kLanes<T> < width; j += 2 * kLanes<T>) {
      even = hn::Max(Load(scores + j), even);
      odd = hn::Max(Load(scores + j + kLanes<T>), odd);
    }
    if (j < width) even = hn::Max(Load(scores + j), even);
    peaks[r] = hn::GetLane(hn::MaxOfLanes(Tag<T>(), hn::Max(even, odd)));
  }
  Sweep<T>(count, [&](int64_t r, auto part) KEYWAY_INLINE {
    const Vec<T> peak = Load(peaks + r, part);
    Store(ExpNonPositive(Load(largest + first + r, part) - peak), shrink + r, part);
    Store(peak, largest + first + r, part);
  });
  for (int64_t r = 0; r < count; ++r) {
    T* const scores = first_scores + r * kStripStride;
    const Vec<T> peak = Splat(peaks[r]);
    Vec<T> added = Splat<T>(0);
#pragma GCC unroll 2
    for (int64_t j = 0; j < width; j += kLanes<T>) {
      const Vec<T> weight = ExpNonPositive(Load(scores + j) - peak);
      Store(weight, scores + j);
      added += weight;
    }
    total[first + r] = total[first + r] * shrink[r] + SumOf(added);
    ScaleRun(sum(first + r), shrink[r], value_size);
  }
}

template <class T>
void Running<T>::Merge(const Running& other) const {
  for (int64_t r = 0; r < rows; ++r) {
    const T peak = std::max(largest[r], other.largest[r]);
    const T mine = std::exp(largest[r] - peak), theirs = std::exp(other.largest[r] - peak);
    largest[r] = peak;
    total[r] = total[r] * mine + other.total[r] * theirs;
    Sweep<T>(value_size, [=, to = sum(r), from = other.sum(r)](int64_t d, auto part) {
      const Vec<T> kept = Load(to + d, part) * Splat(mine);
      Store(hn::MulAdd(Load(from + d, part), Splat(theirs), kept), to + d, part);
    });
  }
}

template struct Running<float>;
template struct Running<double>;

}  // namespace keyway::cpu::attention
