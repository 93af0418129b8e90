// The error function, powers and remainders of float and double vectors.
#pragma once

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "cpu/simd/math.h"
#include "cpu/simd/trig.h"

namespace keyway::cpu {

// e^x where an absolute bound will do. The relative error grows with |x|, and tiny results are 0.
template <class V, class T = Lane<V>>
V QuickExp(V x) {
#if HWY_TARGET <= HWY_AVX3
  if constexpr (sizeof(T) == 4) {
    // 2^r for r from 0 to 1. Scaling rounds its exponent down by itself.
    constexpr std::array kExp2 = {1.0F,          0.693151295F,   0.240164444F,
                                  0.0557999462F, 0.00901698135F, 0.00186715298F};
    const V t = x * Splat(std::numbers::log2e_v<T>);
    const V fraction{_mm512_reduce_ps(t.raw, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)};
    const __mmask16 matters = _mm512_cmp_ps_mask(t.raw, Splat(-120.0F).raw, _CMP_NLT_UQ);
    return V{_mm512_maskz_scalef_ps(matters, Polynomial(fraction, kExp2).raw, t.raw)};
  }
#endif
  // It holds for positive arguments too, until its power of two becomes infinite.
  return ExpNonPositive(AtMost(x, Splat(detail::Format<T>::kExpInfinite)));
}

// 1 - erf(z) for z >= 0, to an absolute error of 2 epsilons.
template <class V, class T = Lane<V>>
V Erfc(V z) {
  if constexpr (sizeof(T) == 4) {
    // log(erfc(z)) / z up to 4.2. Past that it falls on, and the result is as good as zero.
    constexpr std::array kLogErfc = {-1.1283803F,     -0.636597633F,    -0.102919862F,
                                     0.0195843615F,   -0.000537274056F, -0.00103224698F,
                                     0.000308766641F, -3.14369317e-05F};
    return QuickExp(z * Polynomial(z, kLogErfc));
  } else {
    // e^(z^2) erfc(z) / t as a function of t = 3 / (3 + z), for z up to 6.
    constexpr std::array kScaledErfc = {
        0.18827645480933852, 0.18410311269425408, 0.21146824630281047, -0.019553857767425777,
        0.7500971682713617,  -1.4824494579041034, 2.9757054401580336,  -3.9663619796823673,
        3.994378686256629,   -2.8354529480815214, 1.3306954234218642,  -0.39157710693618814,
        0.06536035263245173, -0.00468953417513748};
    const V t = Splat(3.0) / (Splat(3.0) + z);
    return ExpNonPositive(hn::Neg(z) * z) * (t * Polynomial(t, kScaledErfc));
  }
}

template <class V, class T = Lane<V>>
V Erf(V x) {
  // Up to 1, erf(x) / x as a function of x^2.
  constexpr auto kSeries = [] {
    if constexpr (sizeof(T) == 4) {
      return std::array{1.12837911F,    -0.37612325F,   0.112801798F,
                        -0.0267112944F, 0.00491753174F, -0.000563134381F};
    } else {
      return std::array{1.1283791670955126,     -0.3761263890318352,    0.11283791670944163,
                        -0.026866170643108023,  0.005223977606091074,   -0.0008548325928047454,
                        0.0001205529354038449,  -1.49247116257902e-05,  1.6447123521285246e-06,
                        -1.620625421192508e-07, 1.3710731323118533e-08, -7.779018338372146e-10};
    }
  }();
  const V one = Splat<T>(1), z = hn::Abs(x);
  return hn::IfThenElse(z < one, x * Polynomial(x * x, kSeries),
                        hn::CopySignToAbs(one - Erfc(z), x));
}

namespace detail {

// A number carried at twice the precision, as a sum.
template <class V>
struct Extended {
  V high, low;
};

// |a| is at least |b|, or zero.
template <class V>
Extended<V> ExactSum(V a, V b) {
  const V high = a + b;
  return {high, (a - high) + b};
}

template <class V>
Extended<V> Product(Extended<V> a, V b) {
  const V high = a.high * b;
  return {high, hn::MulAdd(a.low, b, hn::MulSub(a.high, b, high))};
}

// log(x) for positive finite x, with ten bits to spare, since a power multiplies its error by as
// much as the largest exponent. log(1 + f) = 2s + 2s^3/3 + 2s^5/5 + ..., where s = f / (2 + f).
template <class V, class T = Lane<V>>
Extended<V> ExtendedLog(V x) {
  constexpr auto kSeries = [] {
    std::array<T, sizeof(T) == 4 ? 4 : 10> series{};
    for (size_t k = 0; k < series.size(); ++k) series[k] = T{2} / (2 * k + 5);
    return series;
  }();
  constexpr T kTwoThirds = T{2} / 3;
  constexpr T kTwoThirdsLow = std::numeric_limits<T>::epsilon() / (sizeof(T) == 4 ? -6 : 6);

  const LogParts<V> parts(x);
  const V f = parts.f, s = f / (f + Splat<T>(2)), twice = s + s;
  const Extended<V> square = Product<V>({s, Splat<T>(0)}, s), cube = Product(square, s);
  const Extended<V> second = Product(cube, Splat(kTwoThirds));
  const V rest = hn::MulAdd(Polynomial(square.high, kSeries), square.high, Splat(kTwoThirdsLow));
  // What the division left over, times the slope of the series.
  const V rounding = hn::NegMulAdd(s, f, f - twice) * (Splat<T>(1) - s + (square.high - cube.high));

  const Extended<V> series = ExactSum(twice, second.high);
  const Extended<V> sum = ExactSum(parts.n * Splat(Format<T>::kLn2High), series.high);
  const V low = hn::MulAdd(cube.high, rest, second.low + rounding) + (series.low + sum.low);
  return ExactSum(sum.high, hn::MulAdd(parts.n, Splat(Format<T>::kLn2Low), low));
}

}  // namespace detail

// As C's pow, within 2 epsilons.
template <class V, class T = Lane<V>>
V Pow(V a, V b) {
  using Format = detail::Format<T>;
  const Tag<T> d;
  const V zero = hn::Zero(d), one = Splat<T>(1), infinity = Splat(kInfinity<T>);

  const auto exponent = detail::Product(detail::ExtendedLog(hn::Abs(a)), b);
  const V limited =
      hn::Min(hn::Max(exponent.high, Splat(Format::kExpZero)), Splat(Format::kExpInfinite));
  detail::ExpParts<V> parts(limited);
  parts.r += hn::IfThenElseZero(limited == exponent.high, exponent.low);
  const V of_zero = hn::IfThenZeroElse(b > zero, hn::IfThenElse(b < zero, infinity, one));
  V power = hn::IfThenElse(a == zero, of_zero, detail::Scale(parts.ExpR(), parts.n));

  if (!hn::AllTrue(d, a > zero)) {
    const auto whole = hn::Floor(b) == b;
    const V half = b * Splat<T>(0.5);
    const auto odd = hn::AndNot(hn::Floor(half) == half, whole);
    power = hn::IfThenElse(hn::AndNot(whole, a < zero), hn::NaN(d),
                           hn::IfThenElse(odd, hn::CopySignToAbs(power, a), power));
  }

  const auto usual = hn::Abs(a) + hn::Abs(b) < (kHasFma ? infinity : zero);
  if (HWY_LIKELY(hn::AllTrue(d, usual))) return power;
  // The C library makes an exception of signalling NaNs.
  return PatchLanes(power, hn::Not(usual), a, b,
                    [](T x, T y) { return x == 1 || y == 0 ? T{1} : std::pow(x, y); });
}

// |a| mod |b|, exactly.
template <class V, class T = Lane<V>>
V RemainderOfMagnitudes(V a, V b) {
  const V dividend = hn::Abs(a), divisor = hn::Abs(b);
  // While integers are exact, the quotient is right or one too large, and one rounding loses
  // nothing.
  const V quotient = hn::Floor(dividend / divisor);
  const V left = hn::NegMulAdd(quotient, divisor, dividend);
  const V remainder = hn::IfThenElse(left < Splat<T>(0), left + divisor, left);
  const auto rare = hn::Or(quotient > Splat<T>(kHasFma ? 1 / std::numeric_limits<T>::epsilon() : 0),
                           divisor == Splat(kInfinity<T>));
  if (HWY_LIKELY(hn::AllFalse(Tag<T>(), rare))) return remainder;
  return PatchLanes(remainder, rare, dividend, divisor, [](T x, T y) { return std::fmod(x, y); });
}

}  // namespace keyway::cpu
