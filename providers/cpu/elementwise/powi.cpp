// Whole powers, and their gradient.
#include <array>
#include <cmath>
#include <cstdint>
#include <cstdlib>

#include "common/registry.h"
#include "cpu/elementwise/map.h"

namespace keyway::cpu {
namespace {

// The error of repeated squaring grows with the exponent. Past this one, the C library takes over.
constexpr int64_t kLargestSquared = 64;

template <class V, class T = Lane<V>>
[[gnu::noinline]] V LargePower(V x, int64_t exponent) {
  std::array<T, kLanes<T>> lanes;
  Store(x, lanes.data());
  for (T& lane : lanes)
    lane = static_cast<T>(std::pow(double{lane}, static_cast<double>(exponent)));
  return Load(lanes.data());
}

template <class V>
V Power(V x, int64_t exponent) {
  int64_t bits = std::abs(exponent);
  if (bits > kLargestSquared) return LargePower(x, exponent);
  // Inverting last would overflow on the way to a subnormal result.
  V square = exponent < 0 ? Constant<V>(1) / x : x;
  V power = bits % 2 == 1 ? square : Constant<V>(1);
  while ((bits >>= 1) != 0) {
    square *= square;
    if (bits % 2 == 1) power *= square;
  }
  return power;
}

void Powi(kw::Call call) {
  const int64_t exponent = call.attr(0).integer();
  Map(
      call, [=](auto x) { return Power(x, exponent); }, call.output(), call.input(0));
}

void PowiBackward(kw::Call call) {
  const int64_t exponent = call.attr(0).integer();
  const auto gradient = [=]<class V>(V x, V dy) {
    return exponent == 0 ? Constant<V>(0) : Power(x, exponent - 1) * dy * Constant<V>(exponent);
  };
  Map(call, gradient, call.output(), call.input(0), call.input(1));
}

KEYWAY_KERNELS(kw::Kernel<Powi>("powi"), kw::Kernel<PowiBackward>("powi_backward"));

}  // namespace
}  // namespace keyway::cpu
