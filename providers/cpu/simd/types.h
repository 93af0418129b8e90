// The C++ types that stand for dtypes, and the way from a dtype to a template.
#pragma once

#include <cstdint>
#include <type_traits>

#include "keyway/abi/tensor.h"

namespace keyway::cpu {

// These are only stored. Arithmetic on them is done in float.
struct F16 {
  uint16_t bits;
};
struct BF16 {
  uint16_t bits;
};

template <class S>
constexpr bool kIsHalf = std::is_same_v<S, F16> || std::is_same_v<S, BF16>;

// The type in which elements stored as S are computed.
template <class S>
using Compute = std::conditional_t<kIsHalf<S>, float, S>;

template <class S>
constexpr kw_dtype kDType = std::is_same_v<S, float>      ? KW_F32
                            : std::is_same_v<S, double>   ? KW_F64
                            : std::is_same_v<S, F16>      ? KW_F16
                            : std::is_same_v<S, BF16>     ? KW_BF16
                            : std::is_same_v<S, int8_t>   ? KW_I8
                            : std::is_same_v<S, int16_t>  ? KW_I16
                            : std::is_same_v<S, int32_t>  ? KW_I32
                            : std::is_same_v<S, int64_t>  ? KW_I64
                            : std::is_same_v<S, uint8_t>  ? KW_U8
                            : std::is_same_v<S, uint32_t> ? KW_U32
                                                          : KW_NONE;

// Calls `body` with the listed type that stores `dtype`, which the contract guarantees is there:
//
//   Dispatch<float, BF16>(x.dtype(), [&]<class S>() { Softmax<S>(call); });
template <class S, class... Others, class Body>
decltype(auto) Dispatch([[maybe_unused]] kw_dtype dtype, Body&& body) {
  if constexpr (sizeof...(Others) > 0) {
    if (dtype != kDType<S>) return Dispatch<Others...>(dtype, body);
  }
  return body.template operator()<S>();
}

template <class Body>
decltype(auto) DispatchFloat(kw_dtype dtype, Body&& body) {
  return Dispatch<float, BF16, F16, double>(dtype, body);
}

// With float or double, whichever a float dtype is computed in.
template <class Body>
void DispatchCompute(kw_dtype dtype, Body&& body) {
  Dispatch<double, float>(dtype, body);
}

constexpr int64_t ComputeBytes(kw_dtype dtype) { return dtype == KW_F64 ? 8 : 4; }

// With the type that stores a float dtype which is computed in T.
template <class T, class Body>
decltype(auto) DispatchComputedIn(kw_dtype dtype, Body&& body) {
  if constexpr (std::is_same_v<T, double>) {
    return Dispatch<double>(dtype, body);
  } else {
    return Dispatch<float, BF16, F16>(dtype, body);
  }
}

// With the unsigned integer of `bytes` bytes, for code that only moves elements.
template <class Body>
decltype(auto) DispatchSize(int64_t bytes, Body&& body) {
  switch (bytes) {
    case 1: return body.template operator()<uint8_t>();
    case 2: return body.template operator()<uint16_t>();
    case 4: return body.template operator()<uint32_t>();
    default: return body.template operator()<uint64_t>();
  }
}

}  // namespace keyway::cpu
