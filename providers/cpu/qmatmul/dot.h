// Integer dot products, by instruction set. A sum's 32-bit lanes each gain the products of four
// unsigned levels and four signed activations.
#pragma once

#include "cpu/simd/vec.h"

namespace keyway::cpu {

using Ints = Vec<int32_t>;

template <class T>
HWY_INLINE Vec<T> As(auto v) {
  return hn::BitCast(Tag<T>(), v);
}

// Products of neighbours, added in pairs: u8 by i8 into i16, where the sum must fit, and i16 by i16
// into i32.
#if HWY_TARGET <= HWY_AVX3
HWY_INLINE Ints MulBytePairs(Ints a, Ints b) { return {_mm512_maddubs_epi16(a.raw, b.raw)}; }
HWY_INLINE Ints MulHalfPairs(Ints a, Ints b) { return {_mm512_madd_epi16(a.raw, b.raw)}; }
#elif HWY_TARGET == HWY_AVX2
HWY_INLINE Ints MulBytePairs(Ints a, Ints b) { return {_mm256_maddubs_epi16(a.raw, b.raw)}; }
HWY_INLINE Ints MulHalfPairs(Ints a, Ints b) { return {_mm256_madd_epi16(a.raw, b.raw)}; }
#else
HWY_INLINE Ints MulBytePairs(Ints a, Ints b) {
  const auto even = As<int16_t>(a) & Splat<int16_t>(0xFF);
  const auto odd = As<int16_t>(hn::ShiftRight<8>(As<uint16_t>(a)));
  return As<int32_t>(even * hn::ShiftRight<8>(hn::ShiftLeft<8>(As<int16_t>(b))) +
                     odd * hn::ShiftRight<8>(As<int16_t>(b)));
}
HWY_INLINE Ints MulHalfPairs(Ints a, Ints b) {
  const auto low = [](Ints v) { return hn::ShiftRight<16>(hn::ShiftLeft<16>(v)); };
  return low(a) * low(b) + hn::ShiftRight<16>(a) * hn::ShiftRight<16>(b);
}
#endif

// Keeps a sum in the order written. Left free, GCC does all the products first, and spills them.
HWY_INLINE Ints InOrder(Ints sum) {
#if HWY_TARGET <= HWY_SSE4
  asm("" : "+v"(sum.raw));
#endif
  return sum;
}

// Each lane is two 16-bit sums, which the caller widens before they can overflow.
struct PairDot {
  static constexpr bool kInHalves = true;
  static HWY_INLINE Ints Add(Ints sum, Ints levels, Ints x) {
    return InOrder(As<int32_t>(As<int16_t>(sum) + As<int16_t>(MulBytePairs(levels, x))));
  }
};

#if HWY_TARGET <= HWY_AVX3
// In assembly, so that the compiler cannot use VNNI in code that other CPUs run.
struct VnniDot {
  static constexpr bool kInHalves = false;
  static HWY_INLINE Ints Add(Ints sum, Ints levels, Ints x) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(levels.raw), "v"(x.raw));
    return sum;
  }
};
#else
using VnniDot = PairDot;
#endif

}  // namespace keyway::cpu
