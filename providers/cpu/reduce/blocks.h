// The arithmetic of reductions: what each makes of one block.
#pragma once

#include <algorithm>

#include "cpu/reduce/engine.h"
#include "cpu/reduce/fold.h"

namespace keyway::cpu::reduction {

struct Add {
  template <class T>
  static constexpr T kIdentity = 0;
  template <class V>
  HWY_INLINE V operator()(V a, V b) const {
    return a + b;
  }
  template <class V>
  HWY_INLINE static Lane<V> OfLanes(V v) {
    return SumOf(v);
  }
};

template <bool kLargest>
struct Extreme {
  template <class T>
  static constexpr T kIdentity = kLargest ? -kInfinity<T> : kInfinity<T>;
  template <class V>
  HWY_INLINE V operator()(V a, V b) const {
    return kLargest ? Maximum(a, b) : Minimum(a, b);
  }
  template <class V>
  HWY_INLINE static Lane<V> OfLanes(V v) {
    return kLargest ? MaxOf(v) : MinOf(v);
  }

  // The first NaN beats everything.
  template <class T>
  static bool Beats(T later, T earlier) {
    return (earlier == earlier) & !(kLargest ? later <= earlier : later >= earlier);
  }
};
using Largest = Extreme<true>;
using Smallest = Extreme<false>;

template <class Op, class S, class T>
void FoldAlong(Block block, T* values) {
  constexpr T kIdentity = Op::template kIdentity<T>;
  for (int64_t group = 0; group < block.width; ++group) {
    const S* const x = block.run<S>(group);
    const auto step = [x](Vec<T> total, int64_t i, auto part)
                          KEYWAY_INLINE { return Op()(total, Load(x + i, part, kIdentity)); };
    values[group] = Op::OfLanes(Fold<S>(block.depth, Splat(kIdentity), step, Op()));
  }
}

template <class Op, class S, class T>
void FoldAcross(Block block, T* values) {
  const Op op;
  Sweep<T>(block.width,
           [&](int64_t i, auto) { Store(Splat(Op::template kIdentity<T>), values + i); });
  int64_t member = 0;
  for (; member + 4 <= block.depth; member += 4) {
    Sweep<T>(block.width, [&](int64_t i, auto part) KEYWAY_INLINE {
      const auto x = [&](int k) KEYWAY_INLINE { return Load(block.run<S>(member + k) + i, part); };
      Store(op(Load(values + i), op(op(x(0), x(1)), op(x(2), x(3)))), values + i);
    });
  }
  for (; member < block.depth; ++member) {
    Sweep<T>(block.width, [&](int64_t i, auto part) KEYWAY_INLINE {
      Store(op(Load(values + i), Load(block.run<S>(member) + i, part)), values + i);
    });
  }
}

// values[group] = op over the group's members in the block.
template <class Op, class T>
HWY_NOINLINE void FoldBlock(const Block& block, T* values) {
  DispatchComputedIn<T>(block.dtype, [&]<class S>() {
    block.along ? FoldAlong<Op, S>(block, values) : FoldAcross<Op, S>(block, values);
  });
}

// Where x is `value`, or is NaN. Any NaN in a group is the group's extreme.
template <class V>
HWY_INLINE auto Matches(V x, V value) {
  return hn::Or(x == value, hn::Not(x == x));
}

// For a block that runs across its groups: from zero, and last member first,
// tags[group] = update(tags[group], member) at each member that matches values[group].
template <class S, class T, class Update>
void TagAcross(Block block, Partial<T> partial, int64_t offset, Update update) {
  alignas(64) T tags[kBlockWidth];  // A block is shallow, so T holds these exactly.
  Sweep<T>(block.width, [&](int64_t i, auto) { Store(Splat<T>(0), tags + i); });
  for (int64_t member = block.depth - 1; member >= 0; --member) {
    const Vec<T> position = Splat(static_cast<T>(member));
    Sweep<T>(block.width, [&](int64_t i, auto part) KEYWAY_INLINE {
      const auto matches = Matches(Load(block.run<S>(member) + i, part), Load(partial.values + i));
      const Vec<T> tag = Load(tags + i);
      Store(hn::IfThenElse(matches, update(tag, position), tag), tags + i);
    });
  }
  for (int64_t i = 0; i < block.width; ++i)
    partial.tags[i] = offset + static_cast<int64_t>(tags[i]);
}

// tags[group] = the first member that matches values[group], as one must.
template <class T>
HWY_NOINLINE void FindFirst(const Block& block, Partial<T> partial) {
  DispatchComputedIn<T>(block.dtype, [&]<class S>() {
    if (!block.along) {
      return TagAcross<S>(block, partial, block.first_member,
                          [](auto, auto member) { return member; });
    }
    for (int64_t group = 0; group < block.width; ++group) {
      const S* const x = block.run<S>(group);
      const Vec<T> value = Splat(partial.values[group]);
      int64_t i = 0;
      while (i + kLanes<T> < block.depth && hn::AllFalse(Tag<T>(), Matches(Load(x + i), value))) {
        i += kLanes<T>;
      }
      const Vec<T> last = Load(x + i, Part{std::min(kLanes<T>, block.depth - i)});
      partial.tags[group] =
          block.first_member + i + hn::FindFirstTrue(Tag<T>(), Matches(last, value));
    }
  });
}

// tags[group] = the number of members that match values[group].
template <class T>
HWY_NOINLINE void CountMatches(const Block& block, Partial<T> partial) {
  DispatchComputedIn<T>(block.dtype, [&]<class S>() {
    if (!block.along) {
      return TagAcross<S>(block, partial, 0, [](auto count, auto) { return count + Splat<T>(1); });
    }
    for (int64_t group = 0; group < block.width; ++group) {
      const S* const x = block.run<S>(group);
      const T value = partial.values[group];
      int64_t count = 0;
      Sweep<T>(block.depth, [&](int64_t i, auto part) KEYWAY_INLINE {
        count += hn::CountTrue(Tag<T>(), Matches(Load(x + i, part, T(value == 0)), Splat(value)));
      });
      partial.tags[group] = count;
    }
  });
}

}  // namespace keyway::cpu::reduction
