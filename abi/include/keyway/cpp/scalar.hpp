// Reads and writes one element of any scalar dtype, straight from the definitions of the formats.
// It is exact and slow: right for references and tests, and wrong for inner loops.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

#include "keyway/abi/tensor.h"

namespace kw {

constexpr bool IsFloat(kw_dtype dtype) {
  return dtype == KW_F64 || dtype == KW_F32 || dtype == KW_F16 || dtype == KW_BF16 ||
         dtype == KW_F8E4M3;
}

constexpr bool IsBlock(kw_dtype dtype) { return KW_BLOCK_LENGTH(dtype) > 1; }

namespace detail {

// A binary float narrower than f32. One without infinities has a single NaN, and saturates.
template <int kExponentBits, int kFractionBits, bool kInfinities>
struct NarrowFloat {
  static constexpr int kBias = (1 << (kExponentBits - 1)) - 1;
  static constexpr uint32_t kOne = 1U << kFractionBits;
  static constexpr uint32_t kSign = kOne << kExponentBits;
  static constexpr uint32_t kLargest = kInfinities ? kSign - kOne : kSign - 2;

  // What the last place is worth, where the leading one is worth 2^exponent.
  static double Unit(int exponent) {
    return std::bit_cast<double>(static_cast<uint64_t>(1023 + exponent - kFractionBits) << 52);
  }

  static double Decode(uint32_t bits) {
    const uint32_t magnitude = bits & (kSign - 1);
    const int field = static_cast<int>(magnitude >> kFractionBits);
    double value = (magnitude % kOne + (field > 0 ? kOne : 0)) * Unit(std::max(field, 1) - kBias);
    if (kInfinities && magnitude == kLargest) value = std::numeric_limits<double>::infinity();
    if (magnitude > kLargest) value = std::numeric_limits<double>::quiet_NaN();
    return bits & kSign ? -value : value;
  }

  static uint32_t Encode(double value) {
    const uint32_t sign = std::signbit(value) ? kSign : 0;
    if (std::isnan(value)) return sign | (kInfinities ? kLargest | kOne / 2 : kLargest + 1);
    const int exponent = std::max(std::ilogb(value), 1 - kBias);
    if (exponent > kBias + 1) return sign | kLargest;
    // The leading one, and any carry out of the rounding, add themselves to the exponent field.
    const auto units = static_cast<uint32_t>(std::rint(std::fabs(value) / Unit(exponent)));
    return sign | std::min((exponent + kBias - 1) * kOne + units, kLargest);
  }
};

using Half = NarrowFloat<5, 10, true>;
using BFloat = NarrowFloat<8, 7, true>;
using Float8 = NarrowFloat<4, 3, false>;

template <class T>
T Get(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T, class Value>
void Put(void* to, Value value) {
  const auto converted = static_cast<T>(value);
  std::memcpy(to, &converted, sizeof converted);
}

template <class T>
void PutSaturated(void* to, double value) {
  using Limits = std::numeric_limits<T>;
  if (value >= static_cast<double>(Limits::max())) return Put<T>(to, Limits::max());
  Put<T>(to, std::isnan(value) ? 0 : std::max(value, static_cast<double>(Limits::min())));
}

}  // namespace detail

// `dtype` is an integer type or bool.
inline int64_t LoadInteger(kw_dtype dtype, const void* from) {
  switch (dtype) {
    case KW_I8: return detail::Get<int8_t>(from);
    case KW_I16: return detail::Get<int16_t>(from);
    case KW_I32: return detail::Get<int32_t>(from);
    case KW_U8: return detail::Get<uint8_t>(from);
    case KW_U32: return detail::Get<uint32_t>(from);
    case KW_BOOL: return detail::Get<uint8_t>(from) != 0;
    default: return detail::Get<int64_t>(from);
  }
}

// `dtype` is an integer type, which wraps, or bool.
inline void StoreInteger(kw_dtype dtype, void* to, int64_t value) {
  if (dtype == KW_BOOL) value = value != 0;
  static_assert(std::endian::native == std::endian::little);
  std::memcpy(to, &value, static_cast<size_t>(KW_BLOCK_BYTES(dtype)));
}

inline double Load(kw_dtype dtype, const void* from) {
  switch (dtype) {
    case KW_F64: return detail::Get<double>(from);
    case KW_F32: return detail::Get<float>(from);
    case KW_F16: return detail::Half::Decode(detail::Get<uint16_t>(from));
    case KW_BF16: return detail::BFloat::Decode(detail::Get<uint16_t>(from));
    case KW_F8E4M3: return detail::Float8::Decode(detail::Get<uint8_t>(from));
    default: return static_cast<double>(LoadInteger(dtype, from));
  }
}

// Rounds once: to nearest-even for floats; toward zero, saturating, with NaN as 0, for integers.
inline void Store(kw_dtype dtype, void* to, double value) {
  switch (dtype) {
    case KW_F64: return detail::Put<double>(to, value);
    case KW_F32: return detail::Put<float>(to, value);
    case KW_F16: return detail::Put<uint16_t>(to, detail::Half::Encode(value));
    case KW_BF16: return detail::Put<uint16_t>(to, detail::BFloat::Encode(value));
    case KW_F8E4M3: return detail::Put<uint8_t>(to, detail::Float8::Encode(value));
    case KW_I8: return detail::PutSaturated<int8_t>(to, value);
    case KW_I16: return detail::PutSaturated<int16_t>(to, value);
    case KW_I32: return detail::PutSaturated<int32_t>(to, value);
    case KW_I64: return detail::PutSaturated<int64_t>(to, value);
    case KW_U8: return detail::PutSaturated<uint8_t>(to, value);
    case KW_U32: return detail::PutSaturated<uint32_t>(to, value);
    default: return detail::Put<uint8_t>(to, value != 0);
  }
}

}  // namespace kw
