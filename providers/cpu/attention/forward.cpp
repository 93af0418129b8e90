// flash_attn and paged_attn, which differ only in where a tile's keys come from.
#include <algorithm>

#include "common/registry.h"
#include "cpu/attention/online_softmax.h"
#include "cpu/simd/convert.h"
#include "cpu/simd/run.h"

namespace keyway::cpu::attention {
namespace {

// One query makes too few blocks to keep threads busy, so its keys are split into shares. How they
// are split depends on the sequence alone, and so do the result's bits.
constexpr int64_t kMostShares = 16;
constexpr int64_t kLeastShare = 2 * kTileKeys;

int64_t SharesFor(int64_t keys) { return std::clamp<int64_t>(keys / kLeastShare, 1, kMostShares); }

template <class T>
class Forward {
 public:
  Forward(kw::Call call, kw::Workspace& workspace, Problem::Form form)
      : problem_(call, form),
        y_(call.output()),
        buffers_(problem_, workspace),
        running_(workspace.TakePerWorker<T>(
            Running<T>::Size(std::min(problem_.rows, kBlockRows), problem_.value_size))),
        most_shares_(SharesFor(problem_.capacity)),
        share_size_(
            Running<T>::Size(std::min(problem_.group_size, kBlockRows), problem_.value_size)),
        // Taken for any number of queries, since a plan for many may be run with one.
        shares_(workspace.Take<T>(most_shares_ > 1 ? problem_.groups * most_shares_ * share_size_
                                                   : 0)) {}

  kw_status Run(kw::Call call) const {
    if (const kw_status status = problem_.CheckIndices(call); status != KW_OK) return status;
    const bool splits = problem_.queries == 1 && problem_.rows <= kBlockRows && most_shares_ > 1;
    splits ? SplitKeys(call) : SplitRows(call);
    return KW_OK;
  }

 private:
  void SplitRows(kw::Call call) const {
    const Problem& p = problem_;
    const int64_t blocks = hwy::DivCeil(p.rows, kBlockRows);
    const int64_t size =
        std::min<int64_t>(p.rows, hwy::RoundUpTo(hwy::DivCeil(p.rows, blocks), kStripRows));
    const auto task = [&](int64_t begin, int64_t end, int worker) {
      Tiles<T> tiles(p, buffers_, worker);
      for (int64_t i = begin; i < end; ++i) {
        // Under a causal mask the last rows have the most work, so they go first.
        const Span rows = Span{0, p.rows}.Piece((blocks - 1 - i % blocks) * size, size);
        const Group group = p.GroupAt(i / blocks);
        if (Attend(tiles, {group, rows}, worker) || p.queries == 1) continue;
        // A hidden key has weight zero, which does not stop a NaN or infinity in its value. The
        // rows of one query see the same keys, and alone they are given no others.
        for (int64_t row = rows.begin; row < rows.end;) {
          const Span query = rows.Piece(row, p.group_size - row % p.group_size);
          Attend(tiles, {group, query}, worker);
          row = query.end;
        }
      }
    };
    call.ForRanges(p.groups * blocks, p.Grain(size, p.capacity), task);
  }

  // Returns whether the results are all finite.
  bool Attend(Tiles<T>& tiles, const Block& block, int worker) const {
    const Running<T> running(running_[worker], block.rows.size(), problem_.value_size);
    tiles.LoadBlock(block);
    running.Attend(tiles, tiles.keys_seen());
    Write(block, running);
    return AllFinite(running.sums, running.rows * running.value_size);
  }

  void SplitKeys(kw::Call call) const {
    const Problem& p = problem_;
    const auto share_of = [&](int64_t group, int64_t share) {
      return Running<T>(shares_ + (group * most_shares_ + share) * share_size_, p.rows,
                        p.value_size);
    };
    const auto attend = [&](int64_t begin, int64_t end, int worker) {
      Tiles<T> tiles(p, buffers_, worker);
      for (int64_t i = begin; i < end; ++i) {
        const int64_t index = i / most_shares_, share = i % most_shares_;
        const Group group = p.GroupAt(index);
        const Span keys = p.KeysSeenBy(group, 0);
        const int64_t shares = SharesFor(keys.size()), size = hwy::DivCeil(keys.size(), shares);
        if (share >= shares) continue;
        tiles.LoadBlock({group, {0, p.rows}});
        share_of(index, share)
            .Attend(tiles, keys.Piece(keys.begin + share * size, size), share == 0);
      }
    };
    const auto merge = [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t index = begin; index < end; ++index) {
        const Group group = p.GroupAt(index);
        const Running<T> all = share_of(index, 0);
        const int64_t shares = SharesFor(p.KeysSeenBy(group, 0).size());
        for (int64_t share = 1; share < shares; ++share) all.Merge(share_of(index, share));
        Write({group, {0, p.rows}}, all);
      }
    };
    call.ForRanges(p.groups * most_shares_, p.Grain(p.rows, p.capacity / most_shares_), attend);
    call.ForRanges(p.groups, p.Grain(p.rows, 4 * most_shares_), merge);
  }

  void Write(const Block& block, const Running<T>& running) const {
    problem_.ForEachRow(block, [&](int64_t r, int64_t head, int64_t query) {
      T* const y = y_.at<T>(block.group.batch, head, query);
      T* const to = y_.dtype() == kDType<T> ? y : running.sum(r);
      ScaleRun(running.sum(r), running.normalizer(r), to, running.value_size);
      if (to != y) Narrow(to, y_.dtype(), y, running.value_size);
    });
  }

  Problem problem_;
  kw::Tensor y_;
  TileBuffers<T> buffers_;
  kw::PerWorker<T> running_;
  int64_t most_shares_;
  int64_t share_size_;
  T* shares_;
};

template <class T, Problem::Form kForm>
struct ForwardOf : Forward<T> {
  ForwardOf(kw::Call call, kw::Workspace& workspace) : Forward<T>(call, workspace, kForm) {}
};

template <class T, Problem::Form kForm>
kw_status Run(kw::Call call, const ForwardOf<T, kForm>& forward) {
  return forward.Run(call);
}

KEYWAY_KERNELS(kw::Kernel<Run<float, Problem::Form::kFlash>>("flash_attn"),
               kw::Kernel<Run<double, Problem::Form::kFlash>>("flash_attn_f64"),
               kw::Kernel<Run<float, Problem::Form::kPaged>>("paged_attn"),
               kw::Kernel<Run<double, Problem::Form::kPaged>>("paged_attn_f64"));

}  // namespace
}  // namespace keyway::cpu::attention
