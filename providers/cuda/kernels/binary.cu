// Functions of two float tensors. They share a kernel, which picks the arithmetic once for a tile.
#include "cuda/kernels/functions.cuh"
#include "cuda/kernels/map.cuh"
#include "cuda/primitives.h"

namespace keyway::cuda {
namespace binary {
namespace {

// clang-format off
enum Op {
  // glu's kinds, in the order of its contract.
  kGluRelu, kGluGeluTanh, kGluSilu, kGluOai, kGluGeluErf, kGluGeluQuick,
  kAdd, kSub, kMul, kDiv, kMaximum, kMinimum, kSiluBackward
};
// clang-format on

struct Function {
  __device__ Tile operator()(const Tile& first, const Tile& second) const {
    const auto each = [&](auto function) { return Map(function, first, second); };
    // In this order, a subnormal gate is not halved before a large `up` can restore it.
    const auto gated = [&](auto weight) {
      return each([&](float gate, float up) { return gate * (weight(gate) * up); });
    };
    switch (op) {
      case kGluRelu: return each([](float gate, float up) { return Relu(gate) * up; });
      case kGluGeluTanh: return gated([](float g) { return GeluTanhWeight(g); });
      case kGluSilu: return gated([](float g) { return Sigmoid(g); });
      case kGluOai: return each([&](float gate, float up) { return SwigluOai(gate, up); });
      case kGluGeluErf: return gated([](float g) { return GeluErfWeight(g); });
      case kGluGeluQuick: return gated([](float g) { return GeluQuickWeight(g); });
      case kAdd: break;
      case kSub: return each([](float a, float b) { return a - b; });
      case kMul: return each([](float a, float b) { return a * b; });
      case kDiv: return each([](float a, float b) { return a / b; });
      case kMaximum: return each([](float a, float b) { return a > b || isnan(a) ? a : b; });
      case kMinimum: return each([](float a, float b) { return a < b || isnan(a) ? a : b; });
      case kSiluBackward: return each([](float x, float dy) { return dy * SiluSlope(x); });
    }
    return each([](float a, float b) { return a + b; });
  }

  __device__ float SwigluOai(float gate, float up) const {
    const float g = gate > limit ? limit : gate;
    return g * (Sigmoid(alpha * g) * (Clamp(up, -limit, limit) + 1));
  }

  __device__ static float SiluSlope(float x) {
    const float s = Sigmoid(x);
    return s * (1 + x * (1 - s));
  }

  Op op;
  float alpha, limit;
};

template <Op kOp>
void Apply(kw::Call call) {
  MapOver(call, Function{kOp}, call.output(), View(call.input(0)), View(call.input(1)));
}

void Glu(kw::Call call) {
  const View y = call.output();
  View gate = call.input(0), up = call.input(1);
  if (!call.input(1)) {
    const int64_t n = y.row_length(), gate_at = call.attr(1).flag() ? n : 0;
    up = gate.Slice(y.rank - 1, n - gate_at, n);
    gate = gate.Slice(y.rank - 1, gate_at, n);
  }
  const Function function{call.attr(0).choice<Op>(), static_cast<float>(call.attr(2).real()),
                          static_cast<float>(call.attr(3).real())};
  MapOver(call, function, y, gate, up);
}

KEYWAY_KERNELS(Kernel<Apply<kAdd>>("add"), Kernel<Apply<kSub>>("sub"), Kernel<Apply<kMul>>("mul"),
               Kernel<Apply<kDiv>>("div"), Kernel<Apply<kMaximum>>("maximum"),
               Kernel<Apply<kMinimum>>("minimum"), Kernel<Apply<kSiluBackward>>("silu_backward"),
               Kernel<Glu>("glu"));

}  // namespace
}  // namespace binary

void AddFloats(kw::Call call, const View& to, const View& a, const View& b) {
  MapOver(call, binary::Function{binary::kAdd}, to, a, b);
}

}  // namespace keyway::cuda
