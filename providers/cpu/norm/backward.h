// The gradients of rms_norm and layer_norm, in one trip through memory. Each task takes a fixed
// part of the rows and sums its own share of dweight and dbias, so threads do not change the
// result.
#pragma once

#include <algorithm>

#include "cpu/norm/standardizer.h"

namespace keyway::cpu::reduction {

constexpr double kGradientNanoseconds = 0.4;
constexpr int64_t kMostGradientParts = 32;
// Rows that are added one after another, before pairwise summation takes over.
constexpr int64_t kLeafRows = 32;

// Totals are a vector of dweight and then one of dbias, over and over, in the order of SweepPairs.
struct GradientScratch : RowScratch {
  GradientScratch(kw::Call call, kw::Workspace& workspace) : RowScratch(call, workspace) {
    const kw::Tensor x = call.input(0);
    const int64_t n = x.dim(-1), rows = n == 0 ? 0 : x.numel() / n;
    const int64_t least_rows =
        std::max(call.input(2) ? kLeafRows / 2 : 1, RowGrain(n, kGradientNanoseconds));
    parts = std::clamp<int64_t>(rows / least_rows, 1, kMostGradientParts);
    if (!call.input(2)) return;
    totals = 2 * CeilDiv(n, kLanes<float>) * kLanes<float>;
    const int64_t bytes = totals * ComputeBytes(x.dtype());
    of_parts = workspace.Take<std::byte>(parts * bytes);
    of_workers = workspace.TakePerWorker<std::byte>(PairwiseSlots(rows / kLeafRows) * bytes);
  }

  int64_t parts, totals = 0;
  std::byte* of_parts = nullptr;
  kw::PerWorker<std::byte> of_workers;
};

// The operands are dx, x and dy. With n the normalised row and g = dy * weight, it finds mean(g n)
// from the sum of g x, so that one pass measures everything.
template <class S, class T = Compute<S>>
class NormGradient final : public RowKernel<T> {
 public:
  // `weight` and `totals` are both null, or neither is.
  NormGradient(Norm norm, double eps, const S* weight, T* totals)
      : RowKernel<T>({sizeof(S), 3, kGradientNanoseconds}),
        norm_(norm),
        eps_(eps),
        weight_(weight),
        totals_(totals) {}

  void Measure(const Batch& batch, Figures<T>& figures) const override {
    norm_ == Norm::kLayer ? SumMoments<true>(batch, figures) : SumMoments<false>(batch, figures);
  }

  void Conclude(const Batch& rows, Figures<T>& figures) const override {
    const auto ordinary = Standardize(rows.rows<const S>(1), norm_, eps_, figures);
    const Vec<T> sum_g = norm_ == Norm::kLayer ? figures[kAlongOne] : Splat<T>(0);
    Vec<T> sum_gn = hn::MulSub(figures[kAlongN], figures[kScale], sum_g * figures[kOffset]);
    // Products with x may overflow or underflow where those with n would not.
    const auto in_range =
        hn::And(hn::And(hn::Abs(sum_gn) < Splat(kInfinity<T>), figures[kScale] < Splat<T>(0x1p20)),
                hn::Abs(figures[kAlongN]) >= Splat(kLeastSafe<T>));
    ForEachLaneUnless<T>(hn::And(ordinary, in_range), rows.count, [&](int64_t r) {
      SetLane(sum_gn, r, SumCarefully(rows, r, Standardizer<T>::Of(figures, r)));
    });
    const Vec<T> length = Splat(static_cast<T>(rows.length));
    figures[kAlongOne] = sum_g / length;
    figures[kAlongN] = sum_gn / length;
  }

  void Write(const Batch& batch, const Figures<T>& figures, const Figures<T>&) const override {
    const Rows<S> dx = batch.rows<S>(0);
    const Rows<const S> x = batch.rows<const S>(1), dy = batch.rows<const S>(2);
    const S* const weight = WeightOf(batch);
    T* const totals = weight ? totals_ + 2 * batch.column : nullptr;
    for (int64_t r = 0; r < x.count; ++r) {
      const auto standardize = Standardizer<T>::Of(figures, r);
      const Vec<T> along_one = SplatLane(figures[kAlongOne], r);
      const Vec<T> along_n = SplatLane(figures[kAlongN], r);
      // Their product overflows for a row of subnormals.
      const Vec<T> scale = Splat(standardize.scale), prescale = Splat(standardize.prescale);
      const S *const x_row = x[r], *const dy_row = dy[r];
      S* const dx_row = dx[r];
      SweepPairs<S>(x.length, [&](int64_t i, auto part) KEYWAY_INLINE {
        FetchFar(dy_row + dy.ahead + i, part);
        FetchNear(dx_row + i, part);
        const Vec<T> n = standardize(Load(x_row + i, part));
        Vec<T> g = Load(dy_row + i, part);
        if (weight) {
          T *const dweight = totals + 2 * i, *const dbias = dweight + kLanes<T>;
          Store(hn::MulAdd(g, n, Load(dweight)), dweight);
          Store(g + Load(dbias), dbias);
          g *= Load(weight + i, part);
        }
        Store(hn::NegMulAdd(n, along_n, g - along_one) * scale * prescale, dx_row + i, part);
      });
    }
  }

 private:
  // The sums of g and g x, and then the means of g and g n.
  static constexpr int kAlongOne = 2, kAlongN = 3;

  const S* WeightOf(const Batch& batch) const { return weight_ ? weight_ + batch.column : nullptr; }

  template <class Extent>
  HWY_INLINE static Vec<T> Weighted(const S* dy, const S* weight, int64_t i, Extent part) {
    return weight ? Load(dy + i, part) * Load(weight + i, part) : Load(dy + i, part);
  }

  template <bool kCentered>
  void SumMoments(const Batch& batch, Figures<T>& figures) const {
    using Sums = Both<TwoSums<T>>;
    const Rows<const S> x = batch.rows<const S>(1), dy = batch.rows<const S>(2);
    const S* const weight = WeightOf(batch);
    Vec<T> totals[kTotals][kLanes<T>];
    for (int64_t r = 0; r < x.count; ++r) {
      const S *const x_row = x[r], *const dy_row = dy[r];
      const auto step = [&](Sums sums, int64_t i, auto part) KEYWAY_INLINE {
        FetchFar(x_row + x.ahead + i, part);
        const Vec<T> v = Load(x_row + i, part), g = Weighted(dy_row, weight, i, part);
        return Sums{AddMoments<kCentered>(sums.first, v, v),
                    AddMoments<kCentered>(sums.second, g, v)};
      };
      const Sums sums = Fold<T, 2>(x.length, Sums{TwoZeros<T>(), TwoZeros<T>()}, step);
      totals[kSumOfX][r] = sums.first.first;
      totals[kSumOfSquares][r] = sums.first.second;
      totals[kAlongOne][r] = sums.second.first;
      totals[kAlongN][r] = sums.second.second;
    }
    for (int i = 0; i < kTotals; ++i) {
      if (kCentered || i == kSumOfSquares || i == kAlongN)
        figures[i] = LanePerRun(totals[i], x.count);
    }
  }

  // The sum of g n.
  HWY_NOINLINE T SumCarefully(const Batch& rows, int64_t r, Standardizer<T> standardize) const {
    const S *const x = rows.rows<const S>(1)[r], *const dy = rows.rows<const S>(2)[r];
    return SumOf(SumPieces(rows.length, [&](int64_t first, int64_t length) {
      return Fold<T, 2>(length, Splat<T>(0), [&](Vec<T> sum, int64_t i, auto part) KEYWAY_INLINE {
        const Vec<T> n = Keep(standardize(Load(x + first + i, part)), part);
        return hn::MulAdd(Weighted(dy, weight_, first + i, part), n, sum);
      });
    }));
  }

  Norm norm_;
  double eps_;
  const S* weight_;
  T* totals_;
};

template <class T>
void Gradients(kw::Call call, Norm norm, const GradientScratch& scratch) {
  const kw::Tensor x = call.input(0), weight = call.input(2);
  const Loop rows = Loop::OverRows({call.output(), x, call.input(1)});
  const int64_t n = x.dim(-1), parts = scratch.parts;
  const auto totals_at = [&](std::byte* all, int64_t i) {
    return reinterpret_cast<T*>(all) + i * scratch.totals;
  };

  call.ForEach(parts, [&](int64_t part, int worker) HWY_NOINLINE {
    const int64_t begin = rows.size() * part / parts, end = rows.size() * (part + 1) / parts;
    const int64_t leaf_rows = weight ? kLeafRows : std::max<int64_t>(end - begin, 1);
    const auto at = [&](int slot) {
      return slot == 0 ? totals_at(scratch.of_parts, part)
                       : totals_at(scratch.of_workers[worker], slot - 1);
    };
    Pairwise(
        std::max<int64_t>(CeilDiv(end - begin, leaf_rows), 1),
        [&](int64_t leaf, int slot) {
          const int64_t first = begin + leaf * leaf_rows;
          std::fill_n(at(slot), scratch.totals, T{0});
          DispatchComputedIn<T>(x.dtype(), [&]<class S>() {
            const NormGradient<S> kernel(norm, call.attr(0).real(), weight.data<S>(), at(slot));
            RowWalk<T>(rows, n, kernel, scratch)
                .Run(first, std::min(end, first + leaf_rows), end, worker);
          });
        },
        [&](int slot) { AddRun(at(slot + 1), at(slot), scratch.totals); });
  });
  if (!weight) return;

  const int64_t grain = CeilDiv(Grain(0.5 * parts), kPairLanes) * kPairLanes;
  call.ForRanges(n, grain, [&](int64_t begin, int64_t end, int) HWY_NOINLINE {
    const auto of = [&](int64_t part) { return totals_at(scratch.of_parts, part) + 2 * begin; };
    const int64_t count = 2 * CeilDiv(end - begin, kLanes<T>) * kLanes<T>;
    MergeInPairs(parts, [&](int64_t part, int64_t later) { AddRun(of(later), of(part), count); });
    DispatchComputedIn<T>(x.dtype(), [&]<class S>() {
      for (int output = 1; output <= 2; ++output) {
        const T* const from = of(0) + (output - 1) * kLanes<T>;
        S* const to = call.output(output).data<S>() + begin;
        SweepPairs<S>(end - begin, [=](int64_t i, auto part)
                                       KEYWAY_INLINE { Store(Load(from + 2 * i), to + i, part); });
      }
    });
  });
}

template <Norm kNorm>
void NormBackward(kw::Call call, const GradientScratch& scratch) {
  DispatchCompute(call.input(0).dtype(), [&]<class T>() { Gradients<T>(call, kNorm, scratch); });
}

}  // namespace keyway::cpu::reduction
