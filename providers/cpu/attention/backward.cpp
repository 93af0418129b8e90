// The gradients of flash_attn. With p a row's probabilities, the gradient for a score is
// p * (dy . v - dy . y). A forward pass finds three numbers for each row, from which any strip of
// these can be made again.
#include <algorithm>

#include "common/registry.h"
#include "cpu/attention/online_softmax.h"
#include "cpu/gemm/layers.h"
#include "cpu/simd/convert.h"
#include "cpu/simd/math.h"

namespace keyway::cpu::attention {
namespace {

enum class Target { kQ, kK, kV };

template <class T>
struct Summary {
  T largest;
  T normalizer;
  T dy_dot_y;
};

template <class T>
class Backward {
 public:
  Backward(kw::Call call, kw::Workspace& workspace, Target target)
      : problem_(call, Problem::Form::kBackward),
        target_(target),
        gradient_(call.output()),
        buffers_(problem_, workspace) {
    const Problem& p = problem_;
    const int64_t block = std::min(p.rows, kBlockRows), tile = std::min(p.capacity, kTileKeys);
    summaries_ = workspace.Take<Summary<T>>(p.groups * p.rows);
    running_ = workspace.TakePerWorker<T>(Running<T>::Size(block, p.value_size));
    dy_ = workspace.TakePerWorker<T>(block * p.value_size);
    dy_dot_v_ = workspace.TakePerWorker<T>(std::min(block, kStripRows) * kStripStride);
    packed_keys_ =
        workspace.TakePerWorker<T>(target == Target::kQ ? PackedSize<T>(tile, p.key_size) : 0);
    sums_ = workspace.TakePerWorker<T>((target == Target::kQ ? block : tile) * gradient_.dim(3));
  }

  kw_status Run(kw::Call call) const {
    const Problem& p = problem_;
    if (const kw_status status = p.CheckIndices(call); status != KW_OK) return status;

    const int64_t blocks = hwy::DivCeil(p.rows, kBlockRows);
    const auto by_rows = [&](int64_t begin, int64_t end, int worker) {
      Tiles<T> tiles(p, buffers_, worker);
      for (int64_t i = begin; i < end; ++i) {
        // Under a causal mask the last rows have the most work, so they go first.
        const Span rows = Span{0, p.rows}.Piece((blocks - 1 - i % blocks) * kBlockRows, kBlockRows);
        Summary<T>* const summaries = summaries_ + i / blocks * p.rows + rows.begin;
        LoadBlock(tiles, {p.GroupAt(i / blocks), rows}, worker);
        Summarize(tiles, summaries, worker);
        if (target_ == Target::kQ) SumOverKeys(tiles, summaries, worker);
      }
    };
    call.ForRanges(p.groups * blocks, p.Grain(2 * std::min(p.rows, kBlockRows), p.capacity),
                   by_rows);
    if (target_ == Target::kQ) return KW_OK;

    const int64_t count = hwy::DivCeil(p.capacity, kTileKeys);
    const auto by_keys = [&](int64_t begin, int64_t end, int worker) {
      Tiles<T> tiles(p, buffers_, worker);
      for (int64_t i = begin; i < end; ++i) {
        const Span keys = Span{0, p.capacity}.Piece(i % count * kTileKeys, kTileKeys);
        SumOverRows(tiles, p.GroupAt(i / count), keys, summaries_ + i / count * p.rows, worker);
      }
    };
    call.ForRanges(p.groups * count, p.Grain(2 * p.rows, std::min(p.capacity, kTileKeys)), by_keys);
    return KW_OK;
  }

 private:
  Matrix Dy(int worker) const { return RowMajor(dy_[worker], problem_.value_size); }

  void LoadBlock(Tiles<T>& tiles, const Block& block, int worker) const {
    const Problem& p = problem_;
    tiles.LoadBlock(block);
    p.ForEachRow(block, [&](int64_t r, int64_t head, int64_t query) {
      Widen(p.dy.dtype(), p.dy.at(block.group.batch, head, query), dy_[worker] + r * p.value_size,
            p.value_size);
    });
  }

  void Summarize(Tiles<T>& tiles, Summary<T>* summaries, int worker) const {
    const Running<T> running(running_[worker], tiles.block().rows.size(),
                             target_ == Target::kV ? 0 : problem_.value_size);
    running.Attend(tiles, tiles.keys_seen());
    for (int64_t r = 0; r < running.rows; ++r) {
      const T* const dy = dy_[worker] + r * problem_.value_size;
      Vec<T> dot = Splat<T>(0);
      Sweep<T>(running.value_size, [&](int64_t d, auto part) KEYWAY_INLINE {
        dot = hn::MulAdd(Load(dy + d, part), Load(running.sum(r) + d, part), dot);
      });
      summaries[r] = {running.largest[r], running.normalizer(r),
                      SumOf(dot) * running.normalizer(r)};
    }
  }

  // Replaces the strip's scores by their gradients or, for dv, by their probabilities.
  Matrix Differentiate(const Tiles<T>& tiles, const Strip& strip, const Matrix& transposed_values,
                       const Summary<T>* summaries, int worker) const {
    const bool of_scores = target_ != Target::kV, capped = problem_.softcap != 0;
    const int64_t width = strip.keys.size();
    if (of_scores) {
      tiles.Multiply({.m = strip.rows.size(),
                      .n = width,
                      .k = problem_.value_size,
                      .a = Dy(worker).From(strip.rows.begin, 0),
                      .b = transposed_values.From(0, strip.keys.begin),
                      .c = RowMajor(dy_dot_v_[worker], kStripStride)});
    }
    for (int64_t r = 0; r < strip.rows.size(); ++r) {
      const Summary<T> row = summaries[strip.rows.begin + r];
      T* const scores = tiles.scores(r);
      const T* const dy_dot_v = dy_dot_v_[worker] + r * kStripStride;
      const T* const cap_slopes = tiles.cap_slopes(r);
      Sweep<T>(width, [=](int64_t j, auto part) KEYWAY_INLINE {
        const Vec<T> score = Load(scores + j);
        Vec<T> result = ExpNonPositive(score - Splat(row.largest)) * Splat(row.normalizer);
        if (of_scores) result *= Load(dy_dot_v + j, part) - Splat(row.dy_dot_y);
        if (of_scores && capped) result *= Load(cap_slopes + j, part);
        Store(hn::IfThenZeroElse(score == Splat(-kInfinity<T>), result), scores + j);
      });
    }
    return RowMajor(tiles.scores(), kStripStride);
  }

  // dq for the loaded block.
  void SumOverKeys(Tiles<T>& tiles, const Summary<T>* summaries, int worker) const {
    const Problem& p = problem_;
    const Block& block = tiles.block();
    T* const sums = sums_[worker];
    std::fill_n(sums, block.rows.size() * p.key_size, 0);
    const Span seen = tiles.keys_seen();
    for (int64_t key = seen.begin; key < seen.end; key += kTileKeys) {
      const Span tile = seen.Piece(key, kTileKeys);
      tiles.LoadTile(block.group, tile, block.rows.size());
      const Matrix transposed_values = tiles.LoadTransposedValues();
      const Matrix keys = tiles.Factor(tile.size(), p.key_size, tiles.keys(), packed_keys_[worker]);
      tiles.ForEachStrip([&](const Strip& strip) {
        tiles.Multiply({.m = strip.rows.size(),
                        .n = p.key_size,
                        .k = strip.keys.size(),
                        .a = Differentiate(tiles, strip, transposed_values, summaries, worker),
                        .b = keys.From(strip.keys.begin, 0),
                        .c = RowMajor(sums, p.key_size).From(strip.rows.begin, 0),
                        .alpha = p.scale,
                        .accumulate = true});
      });
    }
    p.ForEachRow(block, [&](int64_t r, int64_t head, int64_t query) {
      Narrow(sums + r * p.key_size, gradient_.dtype(), gradient_.at(block.group.batch, head, query),
             p.key_size);
    });
  }

  // dk or dv for one tile. `summaries` are those of the whole group.
  void SumOverRows(Tiles<T>& tiles, const Group& group, Span keys, const Summary<T>* summaries,
                   int worker) const {
    const int64_t width = gradient_.dim(3);
    T* const sums = sums_[worker];
    std::fill_n(sums, keys.size() * width, 0);
    const Span present = keys.Within({0, group.length});
    const Span rows = present.empty() ? Span() : problem_.RowsThatSee(group, present);
    Matrix transposed_values;
    if (!rows.empty()) {
      tiles.LoadTile(group, present, rows.size());
      if (target_ == Target::kK) transposed_values = tiles.LoadTransposedValues();
    }
    const Matrix terms = target_ == Target::kK ? tiles.queries() : Dy(worker);
    for (int64_t row = rows.begin; row < rows.end; row += kStripRows) {
      LoadBlock(tiles, {group, rows.Piece(row, kStripRows)}, worker);
      tiles.ForEachStrip([&](const Strip& strip) {
        const Matrix weights =
            Differentiate(tiles, strip, transposed_values, summaries + row, worker);
        tiles.Multiply({.m = strip.keys.size(),
                        .n = width,
                        .k = strip.rows.size(),
                        .a = weights.Transposed(),
                        .b = terms,
                        .c = RowMajor(sums, width).From(strip.keys.begin, 0),
                        .accumulate = true});
      });
    }
    NarrowMatrix(keys.size(), width, sums, width,
                 MatrixOf(gradient_, group.batch, group.kv_head, keys.begin));
  }

  Problem problem_;
  Target target_;
  kw::Tensor gradient_;
  TileBuffers<T> buffers_;
  // For every row of every group: the only memory that grows with the sequence.
  Summary<T>* summaries_;
  kw::PerWorker<T> running_, dy_, dy_dot_v_, packed_keys_, sums_;
};

template <class T, Target kTarget>
struct BackwardFor : Backward<T> {
  BackwardFor(kw::Call call, kw::Workspace& workspace) : Backward<T>(call, workspace, kTarget) {}
};

template <class T, Target kTarget>
kw_status Run(kw::Call call, const BackwardFor<T, kTarget>& backward) {
  return backward.Run(call);
}

KEYWAY_KERNELS(kw::Kernel<Run<float, Target::kQ>>("flash_attn_backward_q"),
               kw::Kernel<Run<float, Target::kK>>("flash_attn_backward_k"),
               kw::Kernel<Run<float, Target::kV>>("flash_attn_backward_v"),
               kw::Kernel<Run<double, Target::kQ>>("flash_attn_backward_q_f64"),
               kw::Kernel<Run<double, Target::kK>>("flash_attn_backward_k_f64"),
               kw::Kernel<Run<double, Target::kV>>("flash_attn_backward_v_f64"));

}  // namespace
}  // namespace keyway::cpu::attention
