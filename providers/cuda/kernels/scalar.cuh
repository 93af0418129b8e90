// Reads and writes single elements. Kernels take dtypes as arguments, not as template parameters: a
// branch that a whole grid takes together costs almost nothing, and each kernel is compiled once.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <numbers>

#include "keyway/abi/tensor.h"

namespace keyway::cuda {

// The ids of the scalar dtypes. As a template argument, kAny leaves the dtype to the run.
enum class Type : int32_t {
  kAny,
  kF64,
  kF32,
  kF16,
  kBf16,
  kF8,
  kI8,
  kI16,
  kI32,
  kI64,
  kU8,
  kU32,
  kBool
};

constexpr Type TypeOf(kw_dtype dtype) { return static_cast<Type>(dtype >> 32); }
constexpr bool IsReal(Type type) { return type <= Type::kF8; }
static_assert(TypeOf(KW_F8E4M3) == Type::kF8 && TypeOf(KW_BOOL) == Type::kBool);

template <class T>
__device__ T& As(std::byte* place) {
  return *reinterpret_cast<T*>(place);
}
template <class T>
__device__ const T& As(const std::byte* place) {
  return *reinterpret_cast<const T*>(place);
}

__device__ inline float FromF16(uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// Two f16 or bf16 in one word, the first in its low half.
__device__ inline float2 Unpack(Type type, uint32_t pair) {
  if (type == Type::kF16) return {FromF16(pair), FromF16(pair >> 16)};
  return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000)};
}

__device__ inline uint32_t Pack(Type type, float first, float second) {
  uint32_t pair;
  if (type == Type::kF16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  }
  return pair;
}

// These two take f32, f16 and bf16.
__device__ inline float LoadFloat(Type type, const std::byte* from) {
  return type == Type::kF32 ? As<float>(from) : Unpack(type, As<uint16_t>(from)).x;
}

__device__ inline void StoreFloat(Type type, std::byte* to, float value) {
  if (type == Type::kF32) {
    As<float>(to) = value;
  } else {
    As<uint16_t>(to) = Pack(type, value, 0);
  }
}

// Takes i64, i32 and u32.
__device__ inline int64_t LoadIndex(Type type, const std::byte* from) {
  if (type == Type::kI64) return As<int64_t>(from);
  return type == Type::kI32 ? int64_t{As<int32_t>(from)} : int64_t{As<uint32_t>(from)};
}

// Of the two floats around a value, the one whose last bit is odd. Rounding that again, to a
// narrower float, gives what rounding the value once would.
__device__ inline float ToOddFloat(double value) {
  const float truncated = __double2float_rz(value);
  return __uint_as_float(__float_as_uint(truncated) | (truncated != value));
}

// Rounds once, to f32, f16 or bf16.
__device__ inline void StoreRounded(Type type, std::byte* to, double value) {
  StoreFloat(type, to, type == Type::kF32 ? static_cast<float>(value) : ToOddFloat(value));
}

// 2^x in one instruction, which gives 0 where the result would be subnormal.
__device__ inline float QuickExp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

// 1 / x in one instruction, to a unit in the last place. It takes and gives subnormals as 0.
__device__ inline float QuickReciprocal(float x) {
  float reciprocal;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(x));
  return reciprocal;
}

// e^x. Its error grows with |x|, so it is for weights beside one that is 1.
__device__ inline float ExpOfShifted(float x) {
  return QuickExp2(x * std::numbers::log2e_v<float>);
}

}  // namespace keyway::cuda
