// Makes a kernel of a function from vectors to a vector, for every float dtype:
//
//   constexpr auto kSoftsign = []<class V>(V x) { return x / (hn::Abs(x) + Constant<V>(1)); };
//   KEYWAY_KERNELS(kw::Kernel<Unary<kSoftsign>>("softsign"));
#pragma once

#include <cstdint>
#include <type_traits>

#include "cpu/elementwise/steps.h"
#include "cpu/simd/vec.h"

namespace keyway::cpu {

template <class V>
V Constant(double value) {
  return Splat(static_cast<Lane<V>>(value));
}

// An op that takes longer than kStreamingCost, and so repays threads sooner.
template <class Op>
struct Costly : Op {
  double nanoseconds;
};

template <class Op>
constexpr Costly<Op> Costing(double nanoseconds, Op op) {
  return {op, nanoseconds};
}

constexpr double CostOf(const auto& op) {
  if constexpr (requires { op.nanoseconds; }) return op.nanoseconds;
  return kStreamingCost;
}

namespace detail {

// A vector of bf16 is worked on as its even and its odd elements, each of which is a vector of
// floats but for a shift or a mask. Widening them in order would cost shuffles.
struct BF16Pairs {
  static Vec<uint32_t> Bits(const BF16* from) {
    return hn::BitCast(Tag<uint32_t>(), Load(reinterpret_cast<const uint16_t*>(from)));
  }
  static Vec<float> Even(const BF16* from) {
    return hn::BitCast(Tag<float>(), hn::ShiftLeft<16>(Bits(from)));
  }
  static Vec<float> Odd(const BF16* from) {
    return hn::BitCast(Tag<float>(), Bits(from) & Splat(0xFFFF0000U));
  }

  // Leaves the result in the upper half. A NaN is cut short, not rounded, and stays one: it is
  // either quiet or came from a bf16.
  static Vec<uint32_t> Round(Vec<float> v) {
    const auto bits = hn::BitCast(Tag<uint32_t>(), v);
    const auto bias =
        hn::IfThenElse(hn::TestBit(bits, Splat(0x10000U)), Splat(0x8000U), Splat(0x7FFFU));
    return hn::IfThenElse(hn::RebindMask(Tag<uint32_t>(), v == v), bits + bias, bits);
  }
  static void Write(Vec<float> even, Vec<float> odd, BF16* to) {
    const auto bits = hn::OrAnd(hn::ShiftRight<16>(Round(even)), Round(odd), Splat(0xFFFF0000U));
    Store(hn::BitCast(Tag<uint16_t>(), bits), reinterpret_cast<uint16_t*>(to));
  }
};

template <class Op>
struct MapStep {
  template <class S, class... Inputs>
  void operator()(S* y, const Inputs*... x) const {
    if constexpr (std::is_same_v<S, BF16>) {
      BF16Pairs::Write(op(BF16Pairs::Even(x)...), op(BF16Pairs::Odd(x)...), y);
    } else {
      Store(op(Load(x)...), y);
    }
  }

  Op op;
};

template <class S, class Tensor>
using InputOf = const S;

template <class S, class... Inputs, class Op>
StepLoop MapLoop(const Op& op) {
  constexpr int64_t kStep = std::is_same_v<S, BF16> ? 2 * kLanes<S> : kLanes<S>;
  return LoopOf<MapStep<Op>, kStep, S, InputOf<S, Inputs>...>(CostOf(op));
}

}  // namespace detail

// y = op(inputs...), where all are stored as S.
template <class S, class Op, class... Inputs>
void MapAs(kw::Call call, const Op& op, kw::Tensor y, Inputs... inputs) {
  const detail::MapStep<Op> step{op};
  RunSteps(call, detail::MapLoop<S, Inputs...>(op), &step, {y, inputs...});
}

// The same, where all have one float dtype.
template <class Op, class... Inputs>
void Map(kw::Call call, const Op& op, kw::Tensor y, Inputs... inputs) {
  const detail::MapStep<Op> step{op};
  const StepLoop loop =
      DispatchFloat(y.dtype(), [&]<class S>() { return detail::MapLoop<S, Inputs...>(op); });
  RunSteps(call, loop, &step, {y, inputs...});
}

// The kernels of ops without attributes.
template <const auto& kOp>
void Unary(kw::Call call) {
  Map(call, kOp, call.output(), call.input(0));
}
template <const auto& kOp>
void Binary(kw::Call call) {
  Map(call, kOp, call.output(), call.input(0), call.input(1));
}

}  // namespace keyway::cpu
