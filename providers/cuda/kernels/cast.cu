// Casts between any two scalar dtypes, and comparisons.
#include "cuda/kernels/map.cuh"
#include "cuda/primitives.h"

namespace keyway::cuda {
namespace {

// f8e4m3 has f32's layout with 120 less bias and 20 fewer bits. Its smallest step is 2^-9.
__device__ float FromF8(uint8_t bits) {
  const uint32_t magnitude = bits & 0x7F;
  const float value = magnitude == 0x7F ? NAN
                      : magnitude < 8   ? magnitude * 0x1p-9F
                                        : __uint_as_float((magnitude << 20) + (120 << 23));
  return bits & 0x80 ? -value : value;
}

__device__ uint8_t ToF8(float value) {
  const uint32_t sign = signbit(value) ? 0x80 : 0;
  if (isnan(value)) return sign | 0x7F;
  const float magnitude = fminf(fabsf(value), 448);
  if (magnitude < 0x1p-6F) return sign | __float2int_rn(magnitude * 0x1p9F);
  const uint32_t bits = __float_as_uint(magnitude) - (120 << 23);
  return sign | (bits + 0x7FFFF + (bits >> 20 & 1)) >> 20;
}

__device__ double LoadReal(Type type, const std::byte* from) {
  if (type == Type::kF64) return As<double>(from);
  return type == Type::kF8 ? FromF8(As<uint8_t>(from)) : LoadFloat(type, from);
}

__device__ void StoreReal(Type type, std::byte* to, double value) {
  if (type == Type::kF64) {
    As<double>(to) = value;
  } else if (type == Type::kF8) {
    As<uint8_t>(to) = ToF8(ToOddFloat(value));
  } else {
    StoreRounded(type, to, value);
  }
}

__device__ int64_t LoadWhole(Type type, const std::byte* from) {
  switch (type) {
    case Type::kI8: return As<int8_t>(from);
    case Type::kI16: return As<int16_t>(from);
    case Type::kU8: return As<uint8_t>(from);
    case Type::kBool: return As<uint8_t>(from) != 0;
    default: return LoadIndex(type, from);
  }
}

// As ToOddFloat.
__device__ double ToOddDouble(int64_t value) {
  const double truncated = __ll2double_rz(value);
  return __longlong_as_double(__double_as_longlong(truncated) |
                              (__double2ll_rz(truncated) != value));
}

void CastOp(kw::Call call) {
  const View x = call.input(0), y = call.output();
  if (x.dtype == y.dtype) return Copy(call, y, x);
  (IsTiled(x.dtype) && IsTiled(y.dtype) ? CastFloats : Cast)(call, y, x);
}

// The orders of a and b for which a comparison holds.
enum Order { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

template <class T>
__device__ int OrderOf(T a, T b) {
  return a < b ? kLess : a == b ? kEqual : a > b ? kGreater : kUnordered;
}

struct Comparison {
  __device__ Tile operator()(const Tile& first, const Tile& second) const {
    return Map([&](float a, float b) { return (OrderOf(a, b) & orders) != 0 ? 1.0F : 0.0F; }, first,
               second);
  }

  int orders;
};

void CompareFor(kw::Call call, int orders) {
  const View y = call.output(), a = call.input(0), b = call.input(1);
  if (IsTiled(a.dtype)) return MapOver<0>(call, Comparison{orders}, y, a, b);
  const auto walk = WalkOver(y, a, b);
  const Type type = TypeOf(a.dtype);
  std::byte *const result = y.data, *const first = a.data, *const second = b.data;
  ForEach(call, walk.count(), [=] __device__(int64_t i) {
    const auto at = walk[i];
    const int order = OrderOf(LoadIndex(type, first + at[1]), LoadIndex(type, second + at[2]));
    As<uint8_t>(result + at[0]) = (order & orders) != 0;
  });
}

template <int kOrders>
void Compare(kw::Call call) {
  CompareFor(call, kOrders);
}

KEYWAY_KERNELS(Kernel<CastOp>("cast"), Kernel<Compare<kEqual>>("eq"),
               Kernel<Compare<~kEqual>>("ne"), Kernel<Compare<kLess>>("lt"),
               Kernel<Compare<kLess | kEqual>>("le"), Kernel<Compare<kGreater>>("gt"),
               Kernel<Compare<kGreater | kEqual>>("ge"));

}  // namespace

void Cast(kw::Call call, const View& to, const View& from) {
  const auto walk = WalkOver(to, from);
  const Type source = TypeOf(from.dtype), target = TypeOf(to.dtype);
  const int size = static_cast<int>(to.item_size());
  const bool is_signed = target != Type::kU8 && target != Type::kU32;
  const int64_t highest = static_cast<int64_t>(UINT64_MAX >> (64 - 8 * size + is_signed));
  const int64_t lowest = is_signed ? -highest - 1 : 0;
  std::byte *const y = to.data, *const x = from.data;
  ForEach(call, walk.count(), [=] __device__(int64_t i) {
    const auto at = walk[i];
    double real;
    int64_t whole;
    if (IsReal(source)) {
      real = LoadReal(source, x + at[1]);
      const int64_t truncated = isnan(real) ? 0 : __double2ll_rz(real);
      whole = truncated < lowest ? lowest : truncated > highest ? highest : truncated;
    } else {
      whole = LoadWhole(source, x + at[1]);
      real = target == Type::kF64 ? __ll2double_rn(whole) : ToOddDouble(whole);
    }
    if (IsReal(target)) return StoreReal(target, y + at[0], real);
    if (target == Type::kBool) whole = real != 0;
    StoreWord(size, y + at[0], {static_cast<uint32_t>(whole), static_cast<uint32_t>(whole >> 32)});
  });
}

}  // namespace keyway::cuda
