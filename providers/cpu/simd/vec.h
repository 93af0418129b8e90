// Vectors of the instruction set being compiled: loads that widen, stores that round, and tails.
//
//   template <class S>
//   void Double(const S* x, S* y, int64_t n) {
//     Sweep<S>(n, [=](int64_t i, auto part) KEYWAY_INLINE {
//       const auto v = Load(x + i, part);
//       Store(v + v, y + i, part);
//     });
//   }
#pragma once

#include <hwy/highway.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "cpu/simd/types.h"

// Goes after a lambda's parameters. Without it a long loop body may stay a call for each vector.
#define KEYWAY_INLINE __attribute__((always_inline))

namespace keyway::cpu {

namespace hn = hwy::HWY_NAMESPACE;

// All of these take a storage type: Vec<BF16> is Vec<float>.
template <class S>
using Tag = hn::ScalableTag<Compute<S>>;
template <class S>
using Vec = hn::Vec<Tag<S>>;
template <class S>
constexpr int64_t kLanes = hn::MaxLanes(Tag<S>());

// The type of a vector's elements.
template <class V>
using Lane = hn::TFromV<V>;

template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();

// Splat(1.0F), or Splat<T>(0.5) where the type is a parameter.
template <class T>
HWY_INLINE Vec<T> Splat(T value) {
  return hn::Set(Tag<T>(), value);
}

// How much of a vector lies in a buffer: all of it, or its first `count` lanes (from none to all).
struct Whole {};
struct Part {
  int64_t count;
};

// Calls body(i, Whole()) for each whole vector of S in [0, n), then body(i, Part{...}) for the
// rest.
template <class S, class Body>
HWY_INLINE void Sweep(int64_t n, Body&& body) {
  int64_t i = 0;
  for (; i + kLanes<S> <= n; i += kLanes<S>) body(i, Whole());
  if (i < n) body(i, Part{n - i});
}

// `v`, with `fill` in the lanes that lie outside the buffer.
template <class V>
HWY_INLINE V Keep(V v, Whole, Lane<V> /*fill*/ = 0) {
  return v;
}
template <class V>
HWY_INLINE V Keep(V v, Part part, Lane<V> fill = 0) {
  const hn::DFromV<V> d;
  return hn::IfThenElse(hn::FirstN(d, part.count), v, hn::Set(d, fill));
}

// Whether the CPU can mask loads and stores of T, so that the other lanes cannot fault.
template <class T>
constexpr bool kHasMaskedAccess = HWY_TARGET <= HWY_AVX3 ||
                                  (HWY_TARGET == HWY_AVX2 && sizeof(T) >= 4);

// Loads and stores for any Highway tag, with no conversion. Lanes outside the buffer read as zero.
template <class D>
HWY_INLINE hn::Vec<D> LoadLanes(D d, const hn::TFromD<D>* from, Whole) {
  return hn::LoadU(d, from);
}
template <class D>
HWY_INLINE hn::Vec<D> LoadLanes(D d, const hn::TFromD<D>* from, Part part) {
  if constexpr (kHasMaskedAccess<hn::TFromD<D>>) {
    return hn::MaskedLoad(hn::FirstN(d, part.count), d, from);
  } else {
    hn::TFromD<D> lanes[hn::MaxLanes(D())] = {};
    std::memcpy(lanes, from, part.count * sizeof *from);
    return hn::LoadU(d, lanes);
  }
}

template <class D>
HWY_INLINE void StoreLanes(hn::Vec<D> v, D d, hn::TFromD<D>* to, Whole) {
  hn::StoreU(v, d, to);
}
template <class D>
HWY_INLINE void StoreLanes(hn::Vec<D> v, D d, hn::TFromD<D>* to, Part part) {
  if constexpr (kHasMaskedAccess<hn::TFromD<D>>) {
    hn::BlendedStore(v, hn::FirstN(d, part.count), d, to);
  } else {
    hn::TFromD<D> lanes[hn::MaxLanes(D())];
    hn::StoreU(v, d, lanes);
    std::memcpy(to, lanes, part.count * sizeof *to);
  }
}

// The bits of as many halves as a vector has floats.
using HalfTag = hn::Rebind<uint16_t, Tag<float>>;
using HalfBits = hn::Vec<HalfTag>;

// Highway's own conversions truncate bf16, and without F16C they mishandle infinities too.
constexpr bool kHasF16Conversion = HWY_TARGET <= HWY_AVX2 || HWY_ARCH_ARM_A64;

// The low half of each lane, whose high half is zero.
HWY_INLINE HalfBits PackHalves(Vec<uint32_t> bits) {
#if HWY_TARGET <= HWY_AVX3
  return HalfBits{_mm512_cvtepi32_epi16(bits.raw)};
#else
  return hn::DemoteTo(HalfTag(), hn::BitCast(Tag<int32_t>(), bits));
#endif
}

template <class S>
HWY_INLINE Vec<float> FromHalves(HalfBits halves) {
  const Tag<float> d;
  const Tag<uint32_t> du;
  if constexpr (std::is_same_v<S, BF16>) {
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(du, halves)));
  } else if constexpr (kHasF16Conversion) {
    return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, Tag<float>>(), halves));
  } else {
    const auto bits = hn::PromoteTo(du, halves);
    const auto moved = hn::ShiftLeft<13>(bits & Splat(0x7FFFU));
    const auto normal = hn::BitCast(d, moved + Splat((127U - 15) << 23));
    // A subnormal lacks the leading one that `normal` has given it.
    const auto finite = hn::Min(normal, normal + normal - Splat(0x1p-14F));
    const auto special = hn::IfThenElseZero(normal >= Splat(0x1p16F), Splat(kInfinity<float>));
    return finite | special | hn::BitCast(d, hn::ShiftLeft<16>(bits & Splat(0x8000U)));
  }
}

// Rounds to nearest-even.
template <class S>
HWY_INLINE HalfBits ToHalves(Vec<float> v) {
  const Tag<float> d;
  const Tag<uint32_t> du;
  if constexpr (std::is_same_v<S, BF16>) {
    // A NaN's payload could carry into the sign, or be cut down to an infinity, so it is replaced.
#if HWY_TARGET <= HWY_AVX3
    const auto nan = hn::BitCast(d, Splat(0x7FC00000U));
    const auto kept = hn::BitCast(
        du, Vec<float>{_mm512_fixupimm_ps(nan.raw, v.raw, _mm512_set1_epi32(0x11111100), 0)});
    const auto odd = hn::TestBit(kept, Splat(0x10000U));
    const auto rounded = kept + hn::IfThenElse(odd, Splat(0x8000U), Splat(0x7FFFU));
    const __m512i upper_halves = _mm512_set_epi64(0, 0, 0, 0, 0x1F001D001B0019, 0x17001500130011,
                                                  0x0F000D000B0009, 0x07000500030001);
    return hn::LowerHalf(Vec<uint16_t>{_mm512_permutexvar_epi16(upper_halves, rounded.raw)});
#else
    const auto bits = hn::BitCast(du, v);
    const auto rounded = bits + Splat(0x7FFFU) + (hn::ShiftRight<16>(bits) & Splat(1U));
    const auto kept = hn::IfThenElse(hn::RebindMask(du, v == v), rounded, Splat(0x7FC00000U));
    return PackHalves(hn::ShiftRight<16>(kept));
#endif
  } else if constexpr (kHasF16Conversion) {
    return hn::BitCast(HalfTag(), hn::DemoteTo(hn::Rebind<hwy::float16_t, Tag<float>>(), v));
  } else {
    // Adding a power of two whose last place is that of the result makes the CPU do the rounding.
    const auto magnitude = hn::Min(hn::Abs(v), Splat(0x1p16F));
    const auto power = hn::Max(magnitude & Splat(kInfinity<float>), Splat(0x1p-14F));
    const auto shifter = power * Splat(0x1p13F);
    const auto units = hn::BitCast(du, magnitude + shifter) - hn::BitCast(du, shifter);
    const auto exponent = hn::ShiftRight<13>(hn::BitCast(du, power)) - Splat((127U - 14) << 10);
    const auto kept = hn::IfThenElse(hn::RebindMask(du, v == v), exponent + units, Splat(0x7E00U));
    return PackHalves(kept | hn::ShiftRight<16>(hn::BitCast(du, v & hn::SignBit(d))));
  }
}

// Cuts to 13 significant bits, setting the last if any that follow were set. That survives the way
// through float, and rounds to any narrower float just as `v` would have.
HWY_INLINE Vec<double> RoundToOdd(Vec<double> v) {
  const auto dropped = Splat((uint64_t{1} << 40) - 1);
  const auto bits = hn::BitCast(Tag<uint64_t>(), v);
  return hn::BitCast(Tag<double>(), hn::AndNot(dropped, bits | ((bits & dropped) + dropped)));
}

// Widens halves to float. Needs no alignment. Lanes outside the buffer are zero, or `fill`.
template <class S, class Extent = Whole>
HWY_INLINE Vec<S> Load(const S* from, Extent part = {}) {
  if constexpr (kIsHalf<S>) {
    return FromHalves<S>(LoadLanes(HalfTag(), reinterpret_cast<const uint16_t*>(from), part));
  } else {
    return LoadLanes(Tag<S>(), from, part);
  }
}
template <class S, class Extent>
HWY_INLINE Vec<S> Load(const S* from, Extent part, Compute<S> fill) {
  return Keep(Load(from, part), part, fill);
}

template <class S, class Extent = Whole>
HWY_INLINE void Store(Vec<S> v, S* to, Extent part = {}) {
  if constexpr (kIsHalf<S>) {
    StoreLanes(ToHalves<S>(v), HalfTag(), reinterpret_cast<uint16_t*>(to), part);
  } else {
    StoreLanes(v, Tag<S>(), to, part);
  }
}

// The same conversions for one element: ToCompute(x[i]), and y[i] = ToStorage<S>(value).
template <class S>
HWY_INLINE Compute<S> ToCompute(S value) {
  if constexpr (std::is_same_v<S, BF16>) {
    return std::bit_cast<float>(uint32_t{value.bits} << 16);
  } else if constexpr (std::is_same_v<S, F16>) {
    return hn::GetLane(FromHalves<S>(hn::Set(HalfTag(), value.bits)));
  } else {
    return value;
  }
}
template <class S>
HWY_INLINE S ToStorage(Compute<S> value) {
  if constexpr (kIsHalf<S>) {
    return S{hn::GetLane(ToHalves<S>(Splat(value)))};
  } else {
    return value;
  }
}

// What hn::Max and hn::Min do with a NaN depends on the CPU. These two keep a NaN in `x`, and cost
// one instruction on x86. The bound is not NaN.
template <class V>
HWY_INLINE V AtLeast(V x, V bound) {
  return HWY_ARCH_X86 ? hn::Max(bound, x) : hn::IfThenElse(x < bound, bound, x);
}
template <class V>
HWY_INLINE V AtMost(V x, V bound) {
  return HWY_ARCH_X86 ? hn::Min(bound, x) : hn::IfThenElse(x > bound, bound, x);
}

// NaN where either is.
template <class V>
HWY_INLINE V Maximum(V a, V b) {
  return hn::IfThenElse(b == b, AtLeast(a, b), b);
}
template <class V>
HWY_INLINE V Minimum(V a, V b) {
  return hn::IfThenElse(b == b, AtMost(a, b), b);
}

template <class V>
HWY_INLINE bool AnyNan(V v) {
  return !hn::AllTrue(hn::DFromV<V>(), v == v);
}

// Across the lanes of one vector. Each is NaN if any lane is.
template <class V>
HWY_INLINE Lane<V> SumOf(V v) {
  return hn::GetLane(hn::SumOfLanes(hn::DFromV<V>(), v));
}
template <class V>
HWY_INLINE Lane<V> MaxOf(V v) {
  return AnyNan(v) ? SumOf(v) : hn::GetLane(hn::MaxOfLanes(hn::DFromV<V>(), v));
}

}  // namespace keyway::cpu
