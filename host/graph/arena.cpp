#include "graph/arena.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <set>

#include "core/tensor.h"

namespace keyway::host {
namespace {

using Blocks = std::span<const ArenaBlock>;

// Their positions, sorted by `key`.
template <class Key>
std::vector<int32_t> SortedBy(Blocks blocks, Key key) {
  std::vector<int32_t> positions(blocks.size());
  std::iota(positions.begin(), positions.end(), 0);
  std::ranges::stable_sort(positions, {}, [&](int32_t i) { return key(blocks[i]); });
  return positions;
}

// Walks through time, with the larger of two blocks that are born together first. It stops early
// if `born` returns false.
template <class Born, class Died>
bool Sweep(Blocks blocks, Born born, Died died) {
  const auto deaths = SortedBy(blocks, [](const ArenaBlock& b) { return b.last; });
  auto next = deaths.begin();
  for (const int32_t i :
       SortedBy(blocks, [](const ArenaBlock& b) { return std::pair(b.first, -b.size); })) {
    for (; blocks[*next].last < blocks[i].first; ++next) died(*next);
    if (!born(i)) return false;
  }
  return true;
}

// The gaps below the top of a buffer that grows.
class Gaps {
 public:
  int64_t top() const { return top_; }

  // From the tightest gap that fits.
  int64_t Take(int64_t size) {
    if (const auto fit = by_size_.lower_bound({size, 0}); fit != by_size_.end()) {
      const auto [room, offset] = *fit;
      Remove(offset);
      if (room > size) Insert(offset + size, room - size);
      return offset;
    }
    const int64_t offset = top_ - RemoveEndingAt(top_);
    top_ = offset + size;
    return offset;
  }

  void Give(int64_t offset, int64_t size) {
    const int64_t below = RemoveEndingAt(offset), above = Remove(offset + size);
    Insert(offset - below, below + size + above);
  }

 private:
  void Insert(int64_t offset, int64_t size) {
    by_offset_.emplace(offset, size);
    by_size_.emplace(size, offset);
  }
  // These two give the size of the gap, or 0 if there is none.
  int64_t Remove(int64_t offset) {
    const auto gap = by_offset_.extract(offset);
    if (gap) by_size_.erase({gap.mapped(), offset});
    return gap ? gap.mapped() : 0;
  }
  int64_t RemoveEndingAt(int64_t end) {
    auto gap = by_offset_.lower_bound(end);
    if (gap == by_offset_.begin()) return 0;
    --gap;
    return gap->first + gap->second == end ? Remove(gap->first) : 0;
  }

  std::map<int64_t, int64_t> by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t top_ = 0;
};

// As an allocator would, with no knowledge of the future.
ArenaLayout InOrderOfBirth(Blocks blocks) {
  ArenaLayout layout{std::vector<int64_t>(blocks.size())};
  Gaps gaps;
  int64_t live = 0;
  Sweep(
      blocks,
      [&](int32_t i) {
        layout.offsets[i] = gaps.Take(blocks[i].size);
        layout.peak = std::max(layout.peak, live += blocks[i].size);
        return true;
      },
      [&](int32_t i) {
        gaps.Give(layout.offsets[i], blocks[i].size);
        live -= blocks[i].size;
      });
  layout.size = gaps.top();
  return layout;
}

// For each block, those that are live beside it; or nothing if that would not be linear in size.
std::optional<std::vector<std::vector<int32_t>>> Neighbours(Blocks blocks) {
  std::vector<std::vector<int32_t>> neighbours(blocks.size());
  std::set<int32_t> live;
  int64_t budget = (int64_t{1} << 20) + 16 * std::ssize(blocks);
  const bool whole = Sweep(
      blocks,
      [&](int32_t i) {
        for (const int32_t other : live) {
          neighbours[i].push_back(other);
          neighbours[other].push_back(i);
        }
        live.insert(i);
        return (budget -= std::ssize(live)) > 0;
      },
      [&](int32_t i) { live.erase(i); });
  return whole ? std::optional(std::move(neighbours)) : std::nullopt;
}

// Each block in turn goes to the lowest offset that its neighbours leave free.
ArenaLayout InThisOrder(Blocks blocks, std::span<const int32_t> order,
                        std::span<const std::vector<int32_t>> neighbours) {
  ArenaLayout layout{std::vector<int64_t>(blocks.size(), -1)};
  std::vector<std::pair<int64_t, int64_t>> taken;
  for (const int32_t i : order) {
    taken.clear();
    for (const int32_t other : neighbours[i]) {
      if (const int64_t offset = layout.offsets[other]; offset >= 0)
        taken.emplace_back(offset, offset + blocks[other].size);
    }
    std::ranges::sort(taken);
    int64_t offset = 0;
    for (const auto& [begin, end] : taken) {
      if (begin >= offset + blocks[i].size) break;
      offset = std::max(offset, end);
    }
    layout.offsets[i] = offset;
    layout.size = std::max(layout.size, offset + blocks[i].size);
  }
  return layout;
}

}  // namespace

ArenaLayout LayOutArena(std::vector<ArenaBlock> blocks) {
  for (ArenaBlock& block : blocks)
    block.size = RoundUp(std::max<int64_t>(block.size, 1), Buffer::kAlignment);

  ArenaLayout best = InOrderOfBirth(blocks);
  const auto neighbours = best.size > best.peak ? Neighbours(blocks) : std::nullopt;
  if (!neighbours) return best;
  // The best layout is NP-hard to find, and no one order suits every graph.
  for (const std::vector<int32_t>& order :
       {SortedBy(blocks, [](const ArenaBlock& b) { return -b.size; }),
        SortedBy(blocks, [](const ArenaBlock& b) { return b.first - b.last; })}) {
    ArenaLayout layout = InThisOrder(blocks, order, *neighbours);
    layout.peak = best.peak;
    if (layout.size < best.size) best = std::move(layout);
  }
  return best;
}

}  // namespace keyway::host
