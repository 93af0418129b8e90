// The arithmetic of elementwise ops that takes more than one expression.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <numbers>

#include "cuda/kernels/tile.cuh"

namespace keyway::cuda {

// NaN stays.
__device__ inline float Clamp(float x, float low, float high) {
  return x < low ? low : x > high ? high : x;
}

// The coefficients start with that of the highest power.
template <class... Rest>
__device__ float Polynomial(float x, float sum, Rest... rest) {
  ((sum = fmaf(sum, x, rest)), ...);
  return sum;
}

// The whole number nearest to a * b, which is below 2^22. Adding 1.5 * 2^23 rounds to it and leaves
// it in the low bits, at eight times the rate of the instructions that convert.
struct NearestWhole {
  static constexpr float kShift = 0x1.8p23F;

  __device__ NearestWhole(float a, float b) : shifted(fmaf(a, b, kShift)) {}
  __device__ float value() const { return shifted - kShift; }
  // x * 2^value(), where both that and x are normal.
  __device__ float Scale(float x) const {
    return __uint_as_float(__float_as_uint(x) + (__float_as_uint(shifted) << 23));
  }

  float shifted;
};

__device__ inline float Sigmoid(float x) {
  // Good to one unit in the last place, subnormals included, at a fraction of a division's cost.
  float reciprocal;
  asm("rcp.approx.f32 %0, %1;" : "=f"(reciprocal) : "f"(1 + expf(-x)));
  return reciprocal;
}

__device__ inline float Relu(float x) { return x < 0 ? 0 : x; }
__device__ inline float Hardsigmoid(float x) { return Clamp(x + 3, 0, 6) * (1.0F / 6); }

// These activations are x times a weight.
__device__ inline float GeluQuickWeight(float x) { return Sigmoid(1.702F * x); }
__device__ inline float GeluErfWeight(float x) { return 0.5F + 0.5F * erff(x * 0.70710678F); }
// 1 + tanh(z) = 2 sigmoid(2z)
__device__ inline float GeluTanhWeight(float x) {
  return Sigmoid(x * (1.59576912F + 0.0713548163F * x * x));
}

// Both halves are cheaper than the library's branch between them.
__device__ inline float Tanh(float x) {
  const float far = 1 - __fdividef(2, QuickExp2(2.88539008F * fabsf(x)) + 1), s = x * x;
  // A least-squares fit of (tanh(x) / x - 1) / x^2.
  const float series =
      -0.333333015F +
      s * (0.133320123F + s * (-0.0537908338F + s * (0.0208182912F + s * -0.0059199105F)));
  return fabsf(x) < 0.6F ? x + x * s * series : copysignf(far, x);
}

// The same goes for this. Where the difference would cancel, it is Taylor's series.
__device__ inline float Expm1(float x) {
  float series = 1.0F / 3628800;
  for (const float factorial : {362880.0F, 40320.0F, 5040.0F, 720.0F, 120.0F, 24.0F, 6.0F, 2.0F}) {
    series = series * x + 1 / factorial;
  }
  return fabsf(x) < 1 ? x + x * x * series : expf(x) - 1;
}

// The same with no second half, for an x that is 0 or less, and not NaN.
__device__ inline float Expm1OfNegative(float x) {
  x = fmaxf(x, -32);
  const NearestWhole n(x, std::numbers::log2e_v<float>);
  const float r = fmaf(n.value(), -std::numbers::ln2_v<float>, x), scale = n.Scale(1);
  // A least-squares fit of (expm1(r) / r - 1) / r.
  const float series =
      Polynomial(r, 0.00139345345F, 0.00836376939F, 0.0416664556F, 0.166665733F, 0.5F);
  return fmaf(scale, fmaf(r * r, series, r), scale - 1);
}

// As max(x, 0) + log1p(e^-|x|), whose logarithm needs no reduction of its argument.
__device__ inline float Softplus(float x) {
  const float e = expf(-fabsf(x));
  // A least-squares fit of (log1p(e) / e - 1) / e.
  const float series =
      Polynomial(e, -0.00457976945F, 0.0256828014F, -0.0675118342F, 0.116265304F, -0.158783868F,
                 0.198621109F, -0.249875516F, 0.333328933F, -0.49999997F);
  return fmaxf(x, 0) + fmaf(e * e, series, e);
}

// The cosine and the sine. Only taking away the whole turns needs f64.
__device__ inline float2 Rotation(double angle) {
  const double turns = angle * (0.5 * std::numbers::inv_pi);
  float2 rotation;
  sincospif(static_cast<float>(2 * (turns - rint(turns))), &rotation.y, &rotation.x);
  return rotation;
}

// The error of squaring in f32 grows with the exponent. Past this one, f64 takes over.
constexpr int kLargestSquared = 64;

// From the exponent's highest bit down, so no factor is out of range unless the result is.
__device__ inline Tile SmallPower(const Tile& tile, int32_t exponent) {
  Tile power = Map([](float) { return 1.0F; }, tile);
  for (int bit = 31 - __clz(exponent); bit >= 0; --bit) {
    power = Map([](float p) { return p * p; }, power);
    if (exponent >> bit & 1) power = Map([](float p, float x) { return p * x; }, power, tile);
  }
  return power;
}

// The functions below are long, and a tile would otherwise hold sixteen copies of each.

template <bool kCosine>
__device__ __noinline__ float DistantWave(float x) {
  return kCosine ? cosf(x) : sinf(x);
}

// Below this bound, the compiler can drop the library's reduction of huge arguments.
template <bool kCosine>
__device__ float Wave(float x) {
  if (fabsf(x) >= 105615.0F) return DistantWave<kCosine>(x);
  return kCosine ? cosf(x) : sinf(x);
}

// x^exponent * factor. In f64, even 31 squarings leave f32's digits right.
__device__ __noinline__ inline float WholePower(float x, int64_t exponent, double factor) {
  double power = 1, square = x;
  for (uint32_t bits = exponent < 0 ? -exponent : exponent; bits != 0; bits /= 2) {
    if (bits % 2 != 0) power *= square;
    square *= square;
  }
  return exponent < 0 ? factor / power : factor * power;
}

}  // namespace keyway::cuda
