// The order in which long sums are taken: as a balanced tree, whose error grows with log(length).
#pragma once

#include <bit>
#include <cstdint>

#include "cpu/simd/loop.h"

namespace keyway::cpu::reduction {

// The most slots that Pairwise uses.
constexpr int PairwiseSlots(int64_t count) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(count))) + 1;
}

// Combines `count` leaves as a balanced tree, in order, and leaves the result in slot 0.
// leaf(i, slot) puts leaf i in a slot, and merge(slot) folds the next slot into that one.
template <class Leaf, class Merge>
[[gnu::always_inline]] inline void Pairwise(int64_t count, Leaf leaf, Merge merge) {
  int top = -1;
  for (int64_t i = 0; i < count; ++i) {
    leaf(i, ++top);
    int merges = i + 1 == count ? top : std::countr_one(static_cast<uint64_t>(i));
    for (; merges > 0; --merges) merge(--top);
  }
}

// The same tree over items that all exist already. merge(i, later) folds `later` into item i.
template <class Merge>
void MergeInPairs(int64_t count, Merge merge) {
  for (int64_t gap = 1; gap < count; gap *= 2) {
    for (int64_t i = 0; i + gap < count; i += 2 * gap) merge(i, i + gap);
  }
}

}  // namespace keyway::cpu::reduction
