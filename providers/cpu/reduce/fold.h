// Folds a run of vectors into one.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "cpu/reduce/pairs.h"
#include "cpu/reduce/pairwise.h"
#include "cpu/simd/vec.h"

namespace keyway::cpu::reduction {

// The longest run that Fold sums accurately. It stays in the first-level cache between passes.
constexpr int64_t kPiece = std::min<int64_t>(4096, 512 * kLanes<float>);

// Folds the vectors of [0, n) with total = step(total, i, part), in the order of SweepPairs. It
// keeps kWays totals going, to hide the step's latency, and joins totals with merge(a, b).
template <class S, int kWays = kIsCommon<S> ? 4 : 2, class Total, class Step,
          class Merge = std::plus<>>
HWY_INLINE Total Fold(int64_t n, Total identity, Step step, Merge merge = {}) {
  static_assert(kWays == 2 || kWays == 4);
  constexpr int64_t kPair = 2 * kLanes<S>, kRound = kWays * kLanes<S>, kLeaf = 16 * kRound;
  const auto pair = [&](Total& first, Total& second, int64_t i) KEYWAY_INLINE {
    first = step(first, i, FirstOfPair{});
    second = step(second, i + kLanes<S>, SecondOfPair{});
  };
  const int64_t bulk = n & -kRound;
  Total total = identity;
  for (int64_t i = 0; i < bulk;) {
    Total a = identity, b = identity, c = identity, d = identity;
    const int64_t end = std::min(bulk, i + kLeaf);
    do {
      pair(a, b, i);
      if constexpr (kWays == 4) pair(c, d, i + kPair);
    } while ((i += kRound) < end);
    total = merge(total, kWays == 4 ? merge(merge(a, b), merge(c, d)) : merge(a, b));
  }
  if (kWays == 4 && (n & kPair) != 0) pair(total, total, bulk);
  SweepRest<S>(n, [&](int64_t i, auto part) KEYWAY_INLINE { total = step(total, i, part); });
  return total;
}
template <class S, int kWays = 4, class Total, class Step, class Merge = std::plus<>>
HWY_INLINE Total Fold(Part n, Total identity, Step step, Merge = {}) {
  return step(identity, 0, n);
}

// Two totals that one pass makes.
template <class Total>
struct Both {
  HWY_INLINE Both operator+(const Both& other) const {
    return {first + other.first, second + other.second};
  }

  Total first, second;
};
template <class T>
using TwoSums = Both<Vec<T>>;
template <class T>
HWY_INLINE TwoSums<T> TwoZeros() {
  return {Splat<T>(0), Splat<T>(0)};
}

// Sums the totals that piece(first, length) gives for a run of any length, pairwise.
template <class Piece>
auto SumPieces(int64_t n, Piece piece) {
  decltype(piece(n, n)) slots[PairwiseSlots(INT64_MAX / kPiece)];
  Pairwise(
      std::max<int64_t>(CeilDiv(n, kPiece), 1),
      [&](int64_t i, int slot) {
        slots[slot] = piece(i * kPiece, std::min(kPiece, n - i * kPiece));
      },
      [&](int slot) { slots[slot] = slots[slot] + slots[slot + 1]; });
  return slots[0];
}

template <class T>
HWY_NOINLINE T SumRun(const T* x, int64_t n) {
  return SumOf(SumPieces(n, [=](int64_t first, int64_t length) {
    return Fold<T, 2>(length, Splat<T>(0), [=](Vec<T> total, int64_t i, auto part) KEYWAY_INLINE {
      return total + Load(x + first + i, part);
    });
  }));
}

// to[i] += from[i]
template <class T>
void AddRun(const T* from, T* to, int64_t n) {
  Sweep<T>(n, [=](int64_t i, auto part) {
    Store(Load(to + i, part) + Load(from + i, part), to + i, part);
  });
}

}  // namespace keyway::cpu::reduction
