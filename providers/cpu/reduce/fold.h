// Folds a run of vectors into one, pairwise.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "cpu/reduce/pairwise.h"
#include "cpu/simd/vec.h"

namespace keyway::cpu::reduction {

// Calls `body` with float or double, whichever a float dtype is computed in.
template <class Body>
void DispatchCompute(kw_dtype dtype, Body body) {
  Dispatch<double, float>(dtype == KW_F64 ? KW_F64 : KW_F32, body);
}

// Calls `body` with the type that stores a dtype which is computed in T.
template <class T, class Body>
void DispatchComputedIn(kw_dtype dtype, Body body) {
  if constexpr (std::is_same_v<T, double>) {
    Dispatch<double>(dtype, body);
  } else {
    Dispatch<float, BF16, F16>(dtype, body);
  }
}

// Folds the vectors of [0, n) with total = step(total, i, part). It keeps kWays totals going, to
// hide the step's latency, and joins totals with merge(a, b).
template <class S, int kWays = 4, class Total, class Step, class Merge = std::plus<>>
HWY_INLINE Total Fold(int64_t n, Total identity, Step step, Merge merge = {}) {
  static_assert(kWays == 2 || kWays == 4);
  constexpr int64_t kRound = kWays * kLanes<S>, kLeaf = 16 * kRound;
  const int64_t bulk = n & -kRound;
  Total total = identity;
  if (bulk > 0) {
    Total slots[PairwiseSlots(INT64_MAX)];
    Pairwise(
        CeilDiv(bulk, kLeaf),
        [&](int64_t leaf, int slot) KEYWAY_INLINE {
          Total a = identity, b = identity, c = identity, d = identity;
          const int64_t end = std::min(bulk, (leaf + 1) * kLeaf);
          for (int64_t i = leaf * kLeaf; i < end; i += kRound) {
            a = step(a, i, Whole());
            b = step(b, i + kLanes<S>, Whole());
            if constexpr (kWays == 4) {
              c = step(c, i + 2 * kLanes<S>, Whole());
              d = step(d, i + 3 * kLanes<S>, Whole());
            }
          }
          slots[slot] = kWays == 4 ? merge(merge(a, b), merge(c, d)) : merge(a, b);
        },
        [&](int slot) KEYWAY_INLINE { slots[slot] = merge(slots[slot], slots[slot + 1]); });
    total = slots[0];
  }
  Sweep<S>(n - bulk,
           [&](int64_t i, auto part) KEYWAY_INLINE { total = step(total, bulk + i, part); });
  return total;
}

// Two totals that one pass makes.
template <class T>
struct TwoSums {
  HWY_INLINE static TwoSums Zero() { return {Splat<T>(0), Splat<T>(0)}; }
  HWY_INLINE TwoSums operator+(TwoSums other) const {
    return {first + other.first, second + other.second};
  }

  Vec<T> first, second;
};

template <class S>
HWY_INLINE Compute<S> SumRun(const S* x, int64_t n) {
  return SumOf(Fold<S>(n, Splat<Compute<S>>(0),
                       [=](Vec<S> total, int64_t i, auto part)
                           KEYWAY_INLINE { return total + Load(x + i, part); }));
}

// to[i] += from[i]
template <class T>
void AddRun(const T* from, T* to, int64_t n) {
  Sweep<T>(n, [=](int64_t i, auto part) {
    Store(Load(to + i, part) + Load(from + i, part), to + i, part);
  });
}

}  // namespace keyway::cpu::reduction
