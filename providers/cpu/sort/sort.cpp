// argsort and top_k. Values become integer keys, which short rows sort by counting and long rows by
// radix. Both are stable, and neither branches on the data.
#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <numeric>
#include <utility>

#include "common/registry.h"
#include "cpu/reduce/fold.h"
#include "cpu/reduce/rows.h"

namespace keyway::cpu::reduction {
namespace {

using Key = int32_t;
constexpr Key kAfterAll = std::numeric_limits<Key>::max();
constexpr int64_t kKeyLanes = kLanes<Key>;
// Counting takes n^2 / lanes steps, and is the quicker up to here.
constexpr int64_t kMostToCount = 16 * kKeyLanes;

struct Buffers {
  Key* keys;
  Key* positions;
  Key* order;
  uint64_t* entries;  // Twice a row's length.
};

struct Scratch {
  Scratch(kw::Call call, kw::Workspace& workspace)
      : padded(call.input(0).dim(-1) + kKeyLanes),
        keys(workspace.TakePerWorker<Key>(3 * padded)),
        entries(workspace.TakePerWorker<uint64_t>(2 * padded)) {}

  Buffers operator[](int worker) const {
    return {keys[worker], keys[worker] + padded, keys[worker] + 2 * padded, entries[worker]};
  }

  int64_t padded;
  kw::PerWorker<Key> keys;
  kw::PerWorker<uint64_t> entries;
};

// Keys ascend in the order wanted. The two zeros get one key, and so do all NaNs. The last vector
// is filled up with kAfterAll.
template <class S>
void MakeKeys(const S* x, int64_t n, bool descending, Key* keys) {
  const Vec<Key> flip = Splat<Key>(descending ? -1 : 0);
  Sweep<S>(n, [=](int64_t i, auto part) KEYWAY_INLINE {
    const Vec<S> v = Load(x + i, part);
    const auto bits = hn::IfThenElse(hn::RebindMask(Tag<Key>(), v == v), hn::BitCast(Tag<Key>(), v),
                                     Splat<Key>(0x7FC00000));
    const auto negate = hn::BroadcastSignBit(bits) ^ flip;
    Store(Keep(((bits & Splat(kAfterAll)) ^ negate) - negate, part, kAfterAll), keys + i);
  });
}

// A key's place is the number of keys that go before it.
void SortByCounting(const Key* keys, int64_t n, Key* order) {
  const Vec<Key> one = Splat<Key>(1);
  for (int64_t first = 0; first < n; first += kKeyLanes) {
    const int64_t end = std::min(n, first + kKeyLanes);
    const Vec<Key> own = Load(keys + first), lanes = hn::Iota(Tag<Key>(), 0);
    Vec<Key> places = Splat<Key>(0);
    const auto count = [&](int64_t j, Vec<Key> bound) KEYWAY_INLINE {
      places = hn::IfThenElse(Splat(keys[j]) < bound, places + one, places);
    };
    // An equal key goes before if it is earlier, which a bound one higher allows for.
    for (int64_t j = 0; j < first; ++j) count(j, own + one);
    for (int64_t j = first; j < end; ++j) {
      count(j, hn::IfThenElse(Splat(static_cast<Key>(j - first)) < lanes, own + one, own));
    }
    for (int64_t j = end; j < n; ++j) count(j, own);
    Key spilled[kKeyLanes];
    Store(places, spilled);
    for (int64_t i = first; i < end; ++i) order[spilled[i - first]] = static_cast<Key>(i);
  }
}

// A byte at a time, from the lowest. An entry is a key above its position.
void SortByRadix(const Key* keys, int64_t n, Key* order, uint64_t* entries) {
  const auto digit = [](uint64_t entry, int pass) { return entry >> (32 + 8 * pass) & 0xFF; };
  std::array<std::array<uint32_t, 256>, 4> counts{};
  uint64_t *from = entries, *to = entries + n;
  for (int64_t i = 0; i < n; ++i) {
    const uint64_t entry = uint64_t{static_cast<uint32_t>(keys[i]) ^ 0x80000000U} << 32 | i;
    from[i] = entry;
#pragma GCC unroll 4
    for (int pass = 0; pass < 4; ++pass) ++counts[pass][digit(entry, pass)];
  }
  for (int pass = 0; pass < 4; ++pass) {
    auto& next = counts[pass];
    if (next[digit(from[0], pass)] == n) continue;  // As in the low bytes of a half.
    std::exclusive_scan(next.begin(), next.end(), next.begin(), 0U);
    for (int64_t i = 0; i < n; ++i) to[next[digit(from[i], pass)]++] = from[i];
    std::swap(from, to);
  }
  for (int64_t i = 0; i < n; ++i) order[i] = static_cast<Key>(from[i]);
}

void Sort(const Key* keys, int64_t n, Buffers buffers) {
  n <= kMostToCount ? SortByCounting(keys, n, buffers.order)
                    : SortByRadix(keys, n, buffers.order, buffers.entries);
}

// Drops keys that cannot be among the first k, notes the positions of the rest, and counts them.
// The row is dealt into `piles`, and the k-th least of the piles' least keys has k keys at or below
// it.
int64_t Shortlist(int64_t n, int64_t k, int64_t piles, Buffers buffers) {
  Key *const keys = buffers.keys, *const least = buffers.positions;
  std::copy_n(keys, piles, least);
  for (int64_t i = piles, pile = 0; i < n; i += kKeyLanes) {
    Store(hn::Min(Load(least + pile), Load(keys + i)), least + pile);
    if ((pile += kKeyLanes) == piles) pile = 0;
  }
  Sort(least, piles, buffers);
  const Vec<Key> bound = Splat(least[buffers.order[k - 1]] + 1);

  int64_t count = 0;
  for (int64_t i = 0; i < n; i += kKeyLanes) {
    const Vec<Key> v = Load(keys + i);
    if (hn::AllFalse(Tag<Key>(), v < bound)) continue;
    hn::CompressStore(hn::Iota(Tag<Key>(), static_cast<Key>(i)), v < bound, Tag<Key>(),
                      buffers.positions + count);
    count += hn::CompressStore(v, v < bound, Tag<Key>(), keys + count);
  }
  return count;
}

// Writes as much of each row's order as the output has room for.
void WriteOrder(kw::Call call, const Scratch& scratch, bool descending) {
  const kw::Tensor x = call.input(0), y = call.output();
  const int64_t n = x.dim(-1), k = y.dim(-1), piles = CeilDiv(2 * k, kKeyLanes) * kKeyLanes;
  const bool shortlist = n >= 3 * piles;
  const Loop rows = Loop::OverRows({y, x});
  call.ForRanges(rows.size(), RowGrain(n, shortlist ? 0.5 : 5),
                 [&](int64_t begin, int64_t end, int worker) HWY_NOINLINE {
                   const Buffers buffers = scratch[worker];
                   rows.ForEach(begin, end, [&](const Places& row) {
                     Dispatch<float, BF16, F16>(x.dtype(), [&]<class S>() {
                       MakeKeys(row.at<S>(1), n, descending, buffers.keys);
                     });
                     Sort(buffers.keys, shortlist ? Shortlist(n, k, piles, buffers) : n, buffers);
                     for (int64_t i = 0; i < k; ++i) {
                       row.at<int64_t>(0)[i] =
                           shortlist ? buffers.positions[buffers.order[i]] : buffers.order[i];
                     }
                   });
                 });
}

void Argsort(kw::Call call, const Scratch& scratch) {
  WriteOrder(call, scratch, call.attr(0).flag());
}
void TopK(kw::Call call, const Scratch& scratch) { WriteOrder(call, scratch, true); }

KEYWAY_KERNELS(kw::Kernel<Argsort>("argsort"), kw::Kernel<TopK>("top_k"));

}  // namespace
}  // namespace keyway::cpu::reduction
