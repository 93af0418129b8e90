// Measures rows for the norms and their gradients: it sums a row and its squares in one pass, and
// starts again more carefully if that lost digits.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/reduce/fold.h"
#include "cpu/reduce/rows.h"

namespace keyway::cpu::reduction {

enum class Norm {
  kRms,    // x / sqrt(mean(x^2) + eps)
  kLayer,  // (x - mean) / sqrt(var + eps)
  kL2,     // x / max(sqrt(sum(x^2)), eps)
};

// Maps a row to its normalised values, in two steps. The first is exact where it matters, and does
// nothing to an ordinary row: it brings a huge or tiny one into range, and takes away a large mean.
template <class T>
struct Standardizer {
  HWY_INLINE Vec<T> operator()(Vec<T> x) const {
    return hn::MulSub(hn::MulSub(x, Splat(prescale), Splat(pivot)), Splat(scale), Splat(offset));
  }

  T prescale, pivot, scale, offset;
};

// Below this, squares that underflowed could have mattered.
template <class T>
constexpr T kLeastSafe = std::numeric_limits<T>::min() / std::numeric_limits<T>::epsilon();

// The sums of map(x) and of its square. Only centred norms need the first.
template <bool kCentered, class S, class Map, class T = Compute<S>>
HWY_INLINE TwoSums<T> SumPowers(const S* x, int64_t n, Map map) {
  return Fold<T>(n, TwoSums<T>::Zero(), [=](TwoSums<T> sums, int64_t i, auto part) KEYWAY_INLINE {
    const Vec<T> v = map(Load(x + i, part), part);
    return TwoSums<T>{kCentered ? sums.first + v : sums.first, hn::MulAdd(v, v, sums.second)};
  });
}

// A power of two that takes the row's largest magnitude near 1.
template <class S, class T = Compute<S>>
T Prescale(const S* x, int64_t n) {
  Vec<T> peaks = Splat<T>(0);
  Sweep<T>(n, [&](int64_t i, auto part) { peaks = hn::Max(peaks, hn::Abs(Load(x + i, part))); });
  const T peak = MaxOf(peaks);
  if (peak == 0 || !std::isfinite(peak)) return 1;
  constexpr int kLimit = std::numeric_limits<T>::max_exponent - 2;
  return std::ldexp(T{1}, -std::clamp(std::ilogb(peak), -kLimit, kLimit));
}

// For a row whose squares left the range, or whose mean is larger than its spread.
template <class S, class T = Compute<S>>
HWY_NOINLINE Standardizer<T> MeasureCarefully(const S* x, int64_t n, Norm norm, double eps, T mean,
                                              T mean_square) {
  const bool in_range = mean_square > T{0x1p-40} && mean_square < T{0x1p80};
  const T prescale = in_range ? 1 : Prescale(x, n);
  T pivot = in_range ? mean : 0, variance = 0;
  // Each round leaves only the last one's rounding error, so the third is centred to the last bit.
  for (int round = 1;; ++round) {
    const TwoSums<T> sums = SumPowers<true>(x, n, [=](Vec<T> v, auto part) KEYWAY_INLINE {
      return Keep(hn::MulSub(v, Splat(prescale), Splat(pivot)), part);
    });
    mean = norm == Norm::kLayer ? SumOf(sums.first) / static_cast<T>(n) : 0;
    variance = std::max(SumOf(sums.second) / static_cast<T>(n) - mean * mean, T{0});
    if (round == 3 || !(mean * mean > variance)) break;
    pivot += mean;
  }
  const long double spread = variance, unit = prescale;
  const long double divisor = norm == Norm::kL2 ? std::max(std::sqrt(spread * n), eps * unit)
                                                : std::sqrt(spread + eps * unit * unit);
  // A huge constant row is all zeros by now, and must not meet a scale that overflowed.
  const long double most = divisor == 0 ? kInfinity<T> : std::numeric_limits<T>::max();
  const auto scale = static_cast<T>(std::min(1 / divisor, most));
  return {prescale, pivot, scale, mean * scale};
}

// Makes one standardizer for each row. An ordinary row is read once.
template <class S>
HWY_NOINLINE void Measure(Rows<const S> x, Norm norm, double eps,
                          Standardizer<Compute<S>>* standardizers) {
  using T = Compute<S>;
  const auto unchanged = [](Vec<T> v, auto) KEYWAY_INLINE { return v; };
  T sums[kBatchRows], squares[kBatchRows];
  for (int64_t r = 0; r < x.count; ++r) {
    const bool centered = norm == Norm::kLayer;
    const TwoSums<T> row = centered ? SumPowers<true>(x[r], x.length, unchanged)
                                    : SumPowers<false>(x[r], x.length, unchanged);
    sums[r] = centered ? SumOf(row.first) : 0;
    squares[r] = SumOf(row.second);
  }
  const T share = 1 / static_cast<T>(x.length);
  const auto slack = static_cast<T>(norm == Norm::kL2 ? eps * eps : eps);
  for (int64_t r = 0; r < x.count; ++r) {
    const T mean = sums[r] * share, mean_square = squares[r] * share;
    const T total =
        norm == Norm::kL2 ? std::max(squares[r], slack) : mean_square - mean * mean + slack;
    // The second test holds what cancels in the variance to one bit.
    if (total >= kLeastSafe<T> && mean * mean <= total && total < kInfinity<T>) {
      const T scale = 1 / std::sqrt(total);
      standardizers[r] = {1, 0, scale, mean * scale};
    } else {
      standardizers[r] = MeasureCarefully(x[r], x.length, norm, eps, mean, mean_square);
    }
  }
}

}  // namespace keyway::cpu::reduction
