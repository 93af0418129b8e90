// Cuts a reduction into blocks and tasks. The order of its terms depends on shapes and strides
// alone, never on the number of threads.
#include "cpu/reduce/engine.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "cpu/reduce/fetch.h"
#include "cpu/reduce/fold.h"
#include "cpu/reduce/pairwise.h"
#include "cpu/simd/convert.h"
#include "cpu/simd/run.h"
#include "cpu/simd/types.h"

namespace keyway::cpu::reduction {
namespace {

using Extents = std::array<int64_t, KW_MAX_RANK>;

constexpr int64_t kTaskElements = 1 << 16;
// A reduction with few groups is cut along its members too, into this many tasks at most.
constexpr int64_t kMostParts = 64;
// Blocks that run along their groups, or are gathered, hold this much, to stay in the first cache.
constexpr int64_t kBlockElements = kPiece;
constexpr int64_t kAcrossDepth = 64;
constexpr int64_t kMostLanes = 16;

Groups Split(kw::Tensor x, const Extents& extents, kw::Tensor result) {
  kw_tensor firsts = *x.raw(), members = firsts, places = firsts;
  places.data = result.data();
  int64_t dense = KW_BLOCK_BYTES(result.dtype());
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    const int64_t extent = extents[axis];
    firsts.dims[axis] = places.dims[axis] = extent;
    places.strides[axis] = dense;
    dense *= extent;
    members.dims[axis] = extent == 0 ? 0 : x.dim(axis) / extent;
    members.strides[axis] *= extent;
  }
  return {x.dtype(), Loop({kw::Tensor(&firsts), kw::Tensor(&places)}, 0, Loop::Order::kMemory),
          Loop({kw::Tensor(&members)}, 0, Loop::Order::kMemory)};
}

// A loop's positions, in pieces of at most `most` that stay within one run.
class Pieces {
 public:
  struct Piece {
    Places places;
    int64_t position, count;
  };

  Pieces(const Loop& loop, int64_t most)
      : loop_(loop),
        most_(most),
        per_run_(CeilDiv(loop.length(), most)),
        size_(loop.size() == 0 ? 0 : loop.size() / loop.length() * per_run_) {}

  int64_t size() const { return size_; }

  Piece operator[](int64_t i) const {
    const int64_t run = per_run_ == 1 ? i : i < per_run_ ? 0 : i / per_run_;
    const int64_t offset = (i - run * per_run_) * most_, position = run * loop_.length() + offset;
    return {loop_.At(position), position, std::min(most_, loop_.length() - offset)};
  }

 private:
  const Loop& loop_;
  int64_t most_, per_run_, size_;
};

// The shape of a reduction's blocks. Their runs follow whichever axis is densest in memory.
struct Blocking {
  Blocking(const Groups& groups, bool reads_once) {
    const Loop &firsts = groups.firsts, &members = groups.members;
    along = members.length() > 1 &&
            (firsts.length() == 1 || std::abs(members.stride(0)) <= std::abs(firsts.stride(0)));
    step = (along ? members : firsts).stride(0);
    stride = (along ? firsts : members).stride(0);
    dense = step == KW_BLOCK_BYTES(groups.dtype);
    depth = std::clamp<int64_t>(members.length(), 1, along ? kBlockElements : kAcrossDepth);
    const int64_t elements = dense && reads_once ? kTaskElements / 2 : kBlockElements;
    width = std::min(kBlockWidth, along || !dense ? elements / depth : kBlockWidth);
    if (width > kMostLanes) width -= width % kMostLanes;
  }

  bool along, dense;
  int64_t step;    // Within a run.
  int64_t stride;  // From one run to the next.
  int64_t width, depth;
};

template <class T>
class Reduction {
 public:
  Reduction(const Groups& groups, const Reducer<T>& reducer, const ReduceScratch& scratch)
      : groups_(groups),
        reducer_(reducer),
        scratch_(scratch),
        blocking_(groups, reducer.reads_once()),
        tiles_(groups.firsts, blocking_.width),
        leaves_(groups.members, blocking_.depth),
        origin_(groups.members.At(0).at(0)),
        cached_(groups.firsts.size() * groups.members.size() * KW_BLOCK_BYTES(groups.dtype) <=
                kNearBytes) {}

  void Run(kw::Call call) const {
    if (tiles_.size() == 0) return;
    const int64_t parts = std::min(scratch_.shared_count() / tiles_.size(), leaves_.size());
    if (parts > 1) return RunInParts(call, parts);
    const int64_t width = std::min(blocking_.width, groups_.firsts.length());
    const int64_t grain = CeilDiv(kTaskElements, width * (groups_.members.size() + 16));
    call.ForRanges(tiles_.size(), TaskSize(call, tiles_.size(), grain),
                   [&](int64_t begin, int64_t end, int worker) {
                     const Partial<T> partial = scratch_.own<T>(worker, 0);
                     Pieces::Piece following = tiles_[begin];
                     for (int64_t i = begin + 1; i <= end; ++i) {
                       const Pieces::Piece tile = following;
                       if (i < end) following = tiles_[i];
                       Combine(tile, 0, leaves_.size(), i < end ? following.places.at(0) : nullptr,
                               worker, partial);
                       Finish(tile, partial);
                     }
                   });
  }

 private:
  void RunInParts(kw::Call call, int64_t parts) const {
    const auto partial = [&](int64_t tile, int64_t part) {
      return scratch_.shared<T>(part * tiles_.size() + tile);
    };
    call.ForEach(tiles_.size() * parts, [&](int64_t task, int worker) {
      const int64_t tile = task % tiles_.size(), part = task / tiles_.size();
      Combine(tiles_[tile], leaves_.size() * part / parts, leaves_.size() * (part + 1) / parts,
              nullptr, worker, partial(tile, part));
    });
    for (int64_t i = 0; i < tiles_.size(); ++i) {
      const Pieces::Piece tile = tiles_[i];
      MergeInPairs(parts, [&](int64_t part, int64_t later) {
        reducer_.Merge(partial(i, part), partial(i, later), tile.count);
      });
      Finish(tile, partial(i, 0));
    }
  }

  // Reduces leaves [begin, end) of a tile's groups. The worker goes on at `then`, if that is known.
  [[gnu::noinline]] void Combine(const Pieces::Piece& tile, int64_t begin, int64_t end,
                                 const std::byte* then, int worker, Partial<T> result) const {
    if (begin == end) return SetAll(result.values, tile.count, T{0});
    const auto at = [&](int slot) { return slot == 0 ? result : scratch_.own<T>(worker, slot); };
    const auto start_of = [&](const Pieces::Piece& leaf) {
      return tile.places.at(0) + (leaf.places.at(0) - origin_);
    };
    Pieces::Piece following = leaves_[begin];
    Pairwise(
        end - begin,
        [&](int64_t i, int slot) {
          const Pieces::Piece leaf = following;
          const bool last = begin + i + 1 == end;
          if (!last) following = leaves_[begin + i + 1];
          const Block block{.dtype = groups_.dtype,
                            .data = start_of(leaf),
                            .stride = blocking_.stride,
                            .along = blocking_.along,
                            .width = tile.count,
                            .depth = leaf.count,
                            .first_member = leaf.position,
                            .next = cached_ ? nullptr
                                    : last  ? then
                                            : start_of(following)};
          blocking_.dense ? reducer_.Start(block, at(slot)) : StartGathered(block, at(slot));
        },
        [&](int slot) { reducer_.Merge(at(slot), at(slot + 1), tile.count); });
  }

  [[gnu::noinline]] void StartGathered(Block block, Partial<T> partial) const {
    alignas(64) T buffer[kBlockElements];
    const int64_t runs = block.along ? block.width : block.depth;
    const int64_t length = block.along ? block.depth : block.width;
    for (int64_t i = 0; i < runs; ++i) {
      Widen(block.dtype, block.run<std::byte>(i), blocking_.step, buffer + i * length, length);
    }
    block.dtype = kDType<T>;
    block.next = nullptr;
    block.data = reinterpret_cast<const std::byte*>(buffer);
    block.stride = length * int64_t{sizeof(T)};
    reducer_.Start(block, partial);
  }

  void Finish(const Pieces::Piece& tile, Partial<T> partial) const {
    reducer_.Finish(partial, tile.count, tile.places.at(1), groups_.firsts.stride(1));
  }

  const Groups& groups_;
  const Reducer<T>& reducer_;
  const ReduceScratch& scratch_;
  Blocking blocking_;
  Pieces tiles_;   // Of the groups.
  Pieces leaves_;  // Of the members.
  const std::byte* origin_;
  bool cached_;
};

}  // namespace

Groups Groups::Over(kw::Tensor x, std::span<const int64_t> axes, kw::Tensor result) {
  Extents extents{};
  std::ranges::copy(x.dims(), extents.begin());
  for (const int64_t axis : axes) extents[x.axis(axis)] = 1;
  return Split(x, extents, result);
}

Groups Groups::To(kw::Tensor x, std::span<const int64_t> shape, kw::Tensor result) {
  Extents extents;
  extents.fill(1);
  std::ranges::copy(shape, extents.begin() + (x.rank() - shape.size()));
  return Split(x, extents, result);
}

ReduceScratch::ReduceScratch(kw::Call call, kw::Workspace& workspace, kw::Tensor result,
                             bool tagged) {
  const kw::Tensor x = call.input(0);
  const int64_t elements = x.numel();
  width_ = CeilDiv(std::min(kBlockWidth, result.numel()), kMostLanes) * kMostLanes;
  slot_bytes_ = width_ * (ComputeBytes(x.dtype()) + (tagged ? 8 : 0));
  shared_count_ = std::min(kMostParts, elements / (tagged ? kTaskElements / 2 : kTaskElements));
  shared_ = workspace.Take<std::byte>(shared_count_ * slot_bytes_);
  own_ = workspace.TakePerWorker<std::byte>(PairwiseSlots(elements) * slot_bytes_);
}

template <class T>
void Reduce(kw::Call call, const Groups& groups, const Reducer<T>& reducer,
            const ReduceScratch& scratch) {
  Reduction<T>(groups, reducer, scratch).Run(call);
}

template void Reduce(kw::Call, const Groups&, const Reducer<float>&, const ReduceScratch&);
template void Reduce(kw::Call, const Groups&, const Reducer<double>&, const ReduceScratch&);

}  // namespace keyway::cpu::reduction
