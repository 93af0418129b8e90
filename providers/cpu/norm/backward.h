// The gradients of rms_norm and layer_norm, in one trip through memory. Each task takes a fixed
// part of the rows and sums its own share of dweight and dbias, so threads do not change the
// result.
#pragma once

#include <algorithm>

#include "cpu/norm/standardizer.h"
#include "cpu/reduce/fold.h"
#include "cpu/simd/convert.h"

namespace keyway::cpu::reduction {

constexpr double kGradientNanoseconds = 0.6;
constexpr int64_t kMostParts = 64;
// Rows that are added one after another, before pairwise summation takes over.
constexpr int64_t kLeafRows = 32;

// Totals are N of dweight, then N of dbias.
struct GradientScratch {
  GradientScratch(kw::Call call, kw::Workspace& workspace) {
    const kw::Tensor x = call.input(0);
    const int64_t n = x.dim(-1), rows = n == 0 ? 0 : x.numel() / n;
    const int64_t least_rows =
        std::max(call.input(2) ? kLeafRows / 2 : 1, RowGrain(n, kGradientNanoseconds));
    parts = std::clamp<int64_t>(rows / least_rows, 1, kMostParts);
    if (!call.input(2)) return;
    const int64_t totals_bytes = 2 * n * (x.dtype() == KW_F64 ? 8 : 4);
    of_parts = workspace.Take<std::byte>(parts * totals_bytes);
    of_workers = workspace.TakePerWorker<std::byte>(PairwiseSlots(rows / kLeafRows) * totals_bytes);
  }

  int64_t parts;
  std::byte* of_parts = nullptr;
  kw::PerWorker<std::byte> of_workers;
};

// `weight` and `totals` are both null, or neither is.
template <class S, class T = Compute<S>>
HWY_NOINLINE void GradientRows(const Batch& batch, Norm norm, double eps, const S* weight,
                               T* totals) {
  const Rows<S> dx = batch.rows<S>(0);
  const Rows<const S> x = batch.rows<const S>(1), dy = batch.rows<const S>(2);
  const int64_t length = x.length;
  Standardizer<T> standardizers[kBatchRows];
  Measure(x, norm, eps, standardizers);

  T mean_g[kBatchRows], mean_gn[kBatchRows];
  for (int64_t r = 0; r < x.count; ++r) {
    const auto step = [=, standardize = standardizers[r]](TwoSums<T> sums, int64_t i, auto part)
                          KEYWAY_INLINE {
                            x.PrefetchNext(r, i);
                            const Vec<T> n = Keep(standardize(Load(x[r] + i, part)), part);
                            Vec<T> g = Load(dy[r] + i, part);
                            if (weight) {
                              Store(hn::MulAdd(g, n, Load(totals + i, part)), totals + i, part);
                              Store(g + Load(totals + length + i, part), totals + length + i, part);
                              g *= Load(weight + i, part);
                            }
                            return TwoSums<T>{sums.first + g, hn::MulAdd(g, n, sums.second)};
                          };
    const TwoSums<T> sums = Fold<T, 2>(length, TwoSums<T>::Zero(), step);
    mean_g[r] = norm == Norm::kLayer ? SumOf(sums.first) / static_cast<T>(length) : 0;
    mean_gn[r] = SumOf(sums.second) / static_cast<T>(length);
  }

  for (int64_t r = 0; r < x.count; ++r) {
    const Standardizer<T> standardize = standardizers[r];
    const Vec<T> along_one = Splat(mean_g[r]), along_n = Splat(mean_gn[r]);
    const Vec<T> scale = Splat(standardize.scale * standardize.prescale);
    Sweep<T>(length, [=](int64_t i, auto part) KEYWAY_INLINE {
      dy.PrefetchNext(r, i);
      Vec<T> g = Load(dy[r] + i, part);
      if (weight) g *= Load(weight + i, part);
      const Vec<T> n = standardize(Load(x[r] + i, part));
      Store(hn::NegMulAdd(n, along_n, g - along_one) * scale, dx[r] + i, part);
    });
  }
}

template <class T>
void Gradients(kw::Call call, Norm norm, const GradientScratch& scratch) {
  const kw::Tensor x = call.input(0), weight = call.input(2);
  const Loop rows = Loop::OverRows({call.output(), x, call.input(1)});
  const int64_t n = x.dim(-1), parts = scratch.parts;
  const auto totals_at = [n](std::byte* all, int64_t i) {
    return reinterpret_cast<T*>(all) + i * 2 * n;
  };

  const auto run = [&](int64_t begin, int64_t end, T* totals) HWY_NOINLINE {
    ForBatches(rows, n, begin, end, [&](const Batch& batch) {
      DispatchComputedIn<T>(x.dtype(), [&]<class S>() {
        GradientRows(batch, norm, call.attr(0).real(), weight.data<const S>(), totals);
      });
    });
  };
  call.ForEach(parts, [&](int64_t part, int worker) {
    const int64_t begin = rows.size() * part / parts, end = rows.size() * (part + 1) / parts;
    if (!weight) return run(begin, end, nullptr);
    const auto at = [&](int slot) {
      return slot == 0 ? totals_at(scratch.of_parts, part)
                       : totals_at(scratch.of_workers[worker], slot - 1);
    };
    Pairwise(
        std::max<int64_t>(CeilDiv(end - begin, kLeafRows), 1),
        [&](int64_t leaf, int slot) {
          std::fill_n(at(slot), 2 * n, T{0});
          run(begin + leaf * kLeafRows, std::min(end, begin + (leaf + 1) * kLeafRows), at(slot));
        },
        [&](int slot) { AddRun(at(slot + 1), at(slot), 2 * n); });
  });
  if (!weight) return;

  call.ForRanges(n, Grain(0.5 * parts), [&](int64_t begin, int64_t end, int) {
    for (const int output : {1, 2}) {
      const auto of = [&](int64_t part) {
        return totals_at(scratch.of_parts, part) + (output - 1) * n + begin;
      };
      MergeInPairs(parts,
                   [&](int64_t part, int64_t later) { AddRun(of(later), of(part), end - begin); });
      Narrow(of(0), x.dtype(), call.output(output).at(begin), end - begin);
    }
  });
}

template <Norm kNorm>
void NormBackward(kw::Call call, const GradientScratch& scratch) {
  DispatchCompute(call.input(0).dtype(), [&]<class T>() { Gradients<T>(call, kNorm, scratch); });
}

}  // namespace keyway::cpu::reduction
