// Functions of one float tensor. They share a kernel, which picks the arithmetic once for a tile.
#include "cuda/kernels/functions.cuh"
#include "cuda/kernels/map.cuh"
#include "cuda/primitives.h"
#include "keyway/cpp/scalar.hpp"

namespace keyway::cuda {
namespace unary {
namespace {

// clang-format off
enum Op {
  kSame, kNeg, kAbs, kSign, kStep, kFloor, kCeil, kRound, kTrunc, kSqr, kSqrt, kRecip, kRsqrt, kExp,
  kExpm1, kLog, kSin, kCos, kTanh, kErf, kAffine, kClamp, kPowi, kRelu, kLeakyRelu, kHardsigmoid,
  kHardswish, kElu, kSigmoid, kSilu, kSoftplus, kGeluTanh, kGeluErf, kGeluQuick, kXielu
};
// clang-format on

struct Function {
  __device__ Tile operator()(const Tile& tile) const {
    const auto each = [&](auto function) { return Map(function, tile); };
    switch (op) {
      case kSame: break;
      case kNeg: return each([](float x) { return -x; });
      case kAbs: return each([](float x) { return fabsf(x); });
      case kSign: return each([](float x) { return x > 0 ? 1.0F : x < 0 ? -1.0F : 0.0F; });
      case kStep: return each([](float x) { return x > 0 ? 1.0F : 0.0F; });
      case kFloor: return each([](float x) { return floorf(x); });
      case kCeil: return each([](float x) { return ceilf(x); });
      case kRound: return each([](float x) { return rintf(x); });
      case kTrunc: return each([](float x) { return truncf(x); });
      case kSqr: return each([](float x) { return x * x; });
      case kSqrt: return each([](float x) { return sqrtf(x); });
      case kRecip: return each([](float x) { return 1 / x; });
      case kRsqrt: return each([](float x) { return rsqrtf(x); });
      case kExp: return each([](float x) { return expf(x); });
      case kExpm1: return each([](float x) { return Expm1(x); });
      case kLog: return each([](float x) { return logf(x); });
      case kSin: return each([](float x) { return Wave<false>(x); });
      case kCos: return each([](float x) { return Wave<true>(x); });
      case kTanh: return each([](float x) { return Tanh(x); });
      case kErf: return each([](float x) { return erff(x); });
      case kAffine: return each([&](float x) { return fmaf(attrs[0], x, attrs[1]); });
      case kClamp: return each([&](float x) { return Clamp(x, attrs[0], attrs[1]); });
      case kPowi:
        if (exponent < -kLargestSquared || exponent > kLargestSquared) {
          return each([&](float x) { return WholePower(x, exponent, 1); });
        }
        // Inverting last would overflow on the way to a subnormal result.
        return SmallPower(exponent < 0 ? each([](float x) { return 1 / x; }) : tile, abs(exponent));
      case kRelu: return each([](float x) { return Relu(x); });
      case kLeakyRelu: return each([&](float x) { return x > 0 ? x : attrs[0] * x; });
      case kHardsigmoid: return each([](float x) { return Hardsigmoid(x); });
      case kHardswish: return each([](float x) { return x * Hardsigmoid(x); });
      case kElu: return each([](float x) { return x > 0 ? x : Expm1(x); });
      case kSigmoid: return each([](float x) { return Sigmoid(x); });
      case kSilu: return each([](float x) { return x * Sigmoid(x); });
      case kSoftplus: return each([](float x) { return Softplus(x); });
      case kGeluTanh: return each([](float x) { return x * GeluTanhWeight(x); });
      case kGeluErf: return each([](float x) { return x * GeluErfWeight(x); });
      case kGeluQuick: return each([](float x) { return x * GeluQuickWeight(x); });
      case kXielu: return each([&](float x) { return Xielu(x); });
    }
    return tile;
  }

  __device__ float Xielu(float x) const {
    const float alpha_n = attrs[0], alpha_p = attrs[1], beta = attrs[2], eps = attrs[3];
    const float above = alpha_p * x * x, below = alpha_n * (Expm1OfNegative(fminf(x, eps)) - x);
    return beta * x + (x > 0 ? above : below);
  }

  Op op;
  int32_t exponent;
  float attrs[4];
};

template <Op kOp>
void Apply(kw::Call call) {
  Function function{kOp};
  if (kOp == kPowi) function.exponent = static_cast<int32_t>(call.attr(0).integer());
  for (uint32_t i = 0; i < std::min(call.raw()->attr_count, 4U); ++i) {
    // A bound may be the result, so it is rounded straight to the result's dtype.
    const kw_dtype precision = kOp == kClamp ? call.output().dtype() : KW_F32;
    std::byte rounded[sizeof(double)];
    kw::Store(precision, rounded, call.attr(i).real());
    function.attrs[i] = static_cast<float>(kw::Load(precision, rounded));
  }
  MapOver(call, function, call.output(), View(call.input(0)));
}

KEYWAY_KERNELS(Kernel<Apply<kNeg>>("neg"), Kernel<Apply<kAbs>>("abs"), Kernel<Apply<kSign>>("sign"),
               Kernel<Apply<kStep>>("step"), Kernel<Apply<kFloor>>("floor"),
               Kernel<Apply<kCeil>>("ceil"), Kernel<Apply<kRound>>("round"),
               Kernel<Apply<kTrunc>>("trunc"), Kernel<Apply<kSqr>>("sqr"),
               Kernel<Apply<kSqrt>>("sqrt"), Kernel<Apply<kRecip>>("recip"),
               Kernel<Apply<kRsqrt>>("rsqrt"), Kernel<Apply<kExp>>("exp"),
               Kernel<Apply<kExpm1>>("expm1"), Kernel<Apply<kLog>>("log"),
               Kernel<Apply<kSin>>("sin"), Kernel<Apply<kCos>>("cos"), Kernel<Apply<kTanh>>("tanh"),
               Kernel<Apply<kErf>>("erf"), Kernel<Apply<kAffine>>("affine"),
               Kernel<Apply<kClamp>>("clamp"), Kernel<Apply<kPowi>>("powi"),
               Kernel<Apply<kRelu>>("relu"), Kernel<Apply<kLeakyRelu>>("leaky_relu"),
               Kernel<Apply<kHardsigmoid>>("hardsigmoid"), Kernel<Apply<kHardswish>>("hardswish"),
               Kernel<Apply<kElu>>("elu"), Kernel<Apply<kSigmoid>>("sigmoid"),
               Kernel<Apply<kSilu>>("silu"), Kernel<Apply<kSoftplus>>("softplus"),
               Kernel<Apply<kGeluTanh>>("gelu_tanh"), Kernel<Apply<kGeluErf>>("gelu_erf"),
               Kernel<Apply<kGeluQuick>>("gelu_quick"), Kernel<Apply<kXielu>>("xielu"));

}  // namespace
}  // namespace unary

void CastFloats(kw::Call call, const View& to, const View& from) {
  MapOver(call, unary::Function{unary::kSame}, to, from);
}

}  // namespace keyway::cuda
