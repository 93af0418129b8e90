// Powers and remainders. Each has a short path with no branch, which gives NaN for the operands
// that it leaves to a general one.
#include <cfloat>

#include "cuda/kernels/functions.cuh"
#include "cuda/kernels/map.cuh"

namespace keyway::cuda::powers {
namespace {

// log2 of a normal, positive x, as a sum that has some 30 good bits.
__device__ float2 LongLog2(float x) {
  // x = 2^e m, with m between the square roots of 1/2 and 2.
  const int32_t exponent_bits = (__float_as_int(x) - 0x3F3504F3) & 0xFF800000;
  const float m = __int_as_float(__float_as_int(x) - exponent_bits), e = exponent_bits * 0x1p-23F;
  // log2(m) = k atanh(u), where u = (m - 1) / (m + 1).
  constexpr double kExact = 2 * std::numbers::log2e;
  constexpr float k = kExact, k_low = kExact - k;
  const float f = m - 1, reciprocal = QuickReciprocal(m + 1), u = f * reciprocal, s = u * u;
  const float u_low = reciprocal * fmaf(-u, f, fmaf(-2, u, f));
  // A least-squares fit of k atanh(u) / u - k.
  const float tail = Polynomial(s, 0.336635828F, 0.411899388F, 0.577079773F, 0.961796701F, k_low);
  const float high = fmaf(k, u, e);
  return {high, fmaf(u, tail, fmaf(u_low, fmaf(3, tail, k), fmaf(k, u, e - high)))};
}

__device__ float ShortPower(float a, float b) {
  const float2 log = LongLog2(fabsf(a));
  const NearestWhole n(b, log.x + log.y);
  const float power = n.Scale(QuickExp2(fmaf(b, log.y, fmaf(b, log.x, -n.value()))));
  // The logarithm's error is multiplied by b, so this stops well inside f32's range.
  const bool served = fabsf(a) >= FLT_MIN && fabsf(a) <= FLT_MAX && fabsf(n.value()) <= 48;
  return served ? power : NAN;
}

// Extends ShortPower(a, b), which is `power`, to an a that is 0 or negative.
__device__ float SignedPower(float power, float a, float b) {
  const float parity = fabsf(fmaf(-2, rintf(0.5F * b), b));
  const float magnitude = a != 0 ? power : b > 0 ? 0 : b < 0 ? INFINITY : NAN;
  return parity == 1 ? copysignf(magnitude, a) : a < 0 && parity != 0 ? NAN : magnitude;
}

__device__ float ShortRemainder(float a, float b) {
  // The floor of a / b is this or one less. The sign of what is left, which is exact, says which.
  const float nearest = NearestWhole(a, QuickReciprocal(b)).value();
  const bool over = fmaf(-nearest, b, a) * copysignf(1, b) < 0;
  const float remainder = copysignf(fmaf(over ? 1 - nearest : -nearest, b, a), b);
  return fabsf(nearest) < 0x1p20F && fabsf(b) < 0x1p126F ? remainder : NAN;
}

__device__ float Remainder(float a, float b) {
  const float truncated = fmodf(a, b);
  if (truncated == 0) return copysignf(0, b);
  return (truncated < 0) == (b < 0) ? truncated : truncated + b;
}

__device__ float Gradient(float x, double dy, int64_t exponent) {
  return WholePower(x, exponent - 1, dy * exponent);
}

// With general(a, b) in place of each NaN, so that no element's result depends on its neighbours.
template <class General>
__device__ Tile Mended(const Tile& y, const Tile& a, const Tile& b, General general) {
  if (!isnan(y.Sum())) return y;
  // The loop needs its operands in memory, and only this path should pay for that.
  volatile float ys[kPerLane], as[kPerLane], bs[kPerLane];
  Unrolled<kPerLane>([&](int k) { ys[k] = y[k], as[k] = a[k], bs[k] = b[k]; });
#pragma unroll 1
  for (int k = 0; k < kPerLane; ++k) {
    if (isnan(ys[k])) ys[k] = general(as[k], bs[k]);
  }
  return Tile::Of([&](int k) { return ys[k]; });
}

enum Op { kPow, kRem, kPowiBackward };

struct Function {
  static constexpr int kTiles = 4;

  __device__ Tile operator()(const Tile& a, const Tile& b) const {
    return Mended(Short(a, b), a, b, [&](float x, float y) { return General(x, y); });
  }

  __device__ Tile Short(const Tile& a, const Tile& b) const {
    if (op == kPow) return ShortPowers(a, b);
    if (op == kRem) return Map([](float x, float y) { return ShortRemainder(x, y); }, a, b);
    return ShortGradients(a, b);
  }

  __device__ float General(float a, float b) const {
    if (op == kPow) return powf(a, b);
    if (op == kRem) return Remainder(a, b);
    return Gradient(a, b, exponent);
  }

  __device__ static Tile ShortPowers(const Tile& a, const Tile& b) {
    const Tile powers = Map([](float x, float y) { return ShortPower(x, y); }, a, b);
    int32_t least = INT32_MAX;
    Unrolled<kPerLane>([&](int k) { least = min(least, __float_as_int(a[k])); });
    if (least > 0) return powers;
    return Map([](float p, float x, float y) { return SignedPower(p, x, y); }, powers, a, b);
  }

  __device__ Tile ShortGradients(const Tile& x, const Tile& dy) const {
    if (exponent == 0) return {};
    Tile powers = SmallPower(x, abs(exponent - 1));
    if (exponent < 0) powers = Map([](float p) { return QuickReciprocal(p); }, powers);
    const auto gradient = [&](float power, float base, float factor) {
      // dy may bring a slope that overflowed or underflowed back into range.
      const float slope = power * exponent;
      const bool served = base == 0 || (fabsf(power) >= FLT_MIN && fabsf(slope) <= FLT_MAX);
      return served ? slope * factor : NAN;
    };
    return Map(gradient, powers, x, dy);
  }

  Op op;
  int32_t exponent;
};

// It has a kernel of its own, since its calls would make the short paths spill registers.
struct SteepGradients {
  static constexpr int kTiles = 4;

  __device__ Tile operator()(const Tile& x, const Tile& dy) const {
    return Map([&](float base, float factor) { return Gradient(base, factor, exponent); }, x, dy);
  }

  int32_t exponent;
};

template <Op kOp>
void Apply(kw::Call call) {
  MapOver(call, Function{kOp}, call.output(), View(call.input(0)), View(call.input(1)));
}

void PowiBackward(kw::Call call) {
  const auto exponent = static_cast<int32_t>(call.attr(0).integer());
  const View x = call.input(0), dy = call.input(1), dx = call.output();
  if (exponent < -kLargestSquared || exponent > kLargestSquared) {
    return MapOver(call, SteepGradients{exponent}, dx, x, dy);
  }
  MapOver(call, Function{kPowiBackward, exponent}, dx, x, dy);
}

KEYWAY_KERNELS(Kernel<Apply<kPow>>("pow"), Kernel<Apply<kRem>>("rem"),
               Kernel<PowiBackward>("powi_backward"));

}  // namespace
}  // namespace keyway::cuda::powers
