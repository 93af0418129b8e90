// Conversions between the float dtypes, a run at a time.
#include "cpu/simd/convert.h"

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "cpu/simd/vec.h"

namespace keyway::cpu {
namespace {

constexpr int64_t kChunk = 256;

// As many floats as a vector has doubles.
using FewFloats = hn::Rebind<float, Tag<double>>;

template <class From, class To>
void ConvertDense(const From* from, To* to, int64_t count) {
  if constexpr (std::is_same_v<From, To>) {
    std::memcpy(to, from, count * sizeof(To));
  } else if constexpr (std::is_same_v<Compute<From>, Compute<To>>) {
    Sweep<To>(count, [=](int64_t i, auto part) { Store(Load(from + i, part), to + i, part); });
  } else if constexpr (std::is_same_v<From, float>) {
    Sweep<double>(count, [=](int64_t i, auto part) {
      Store(hn::PromoteTo(Tag<double>(), LoadLanes(FewFloats(), from + i, part)), to + i, part);
    });
  } else if constexpr (std::is_same_v<To, float>) {
    Sweep<double>(count, [=](int64_t i, auto part) {
      StoreLanes(hn::DemoteTo(FewFloats(), Load(from + i, part)), FewFloats(), to + i, part);
    });
  } else {
    alignas(64) float floats[kChunk];
    for (int64_t done = 0; done < count; done += kChunk) {
      const int64_t n = std::min(kChunk, count - done);
      if constexpr (kIsHalf<From>) {
        ConvertDense(from + done, floats, n);
      } else {
        Sweep<double>(n, [&](int64_t i, auto part) {
          const auto odd = RoundToOdd(Load(from + done + i, part));
          hn::Store(hn::DemoteTo(FewFloats(), odd), FewFloats(), floats + i);
        });
      }
      ConvertDense(floats, to + done, n);
    }
  }
}

template <class T>
void WidenTo(kw_dtype dtype, const void* from, int64_t stride, T* to, int64_t count) {
  if (dtype == kDType<T>) return CopyRun(sizeof(T), from, stride, to, sizeof(T), count);
  DispatchFloat(dtype, [&]<class S>() {
    if (stride == sizeof(S)) return ConvertDense(static_cast<const S*>(from), to, count);
    alignas(64) S dense[kChunk];
    for (int64_t done = 0; done < count; done += kChunk) {
      const int64_t n = std::min(kChunk, count - done);
      const auto* source = static_cast<const std::byte*>(from) + done * stride;
      CopyRun(sizeof(S), source, stride, dense, sizeof(S), n);
      ConvertDense(dense, to + done, n);
    }
  });
}

template <class T>
void NarrowFrom(const T* from, kw_dtype dtype, void* to, int64_t stride, int64_t count) {
  if (dtype == kDType<T>) return CopyRun(sizeof(T), from, sizeof(T), to, stride, count);
  DispatchFloat(dtype, [&]<class S>() {
    if (stride == sizeof(S)) return ConvertDense(from, static_cast<S*>(to), count);
    alignas(64) S dense[kChunk];
    for (int64_t done = 0; done < count; done += kChunk) {
      const int64_t n = std::min(kChunk, count - done);
      ConvertDense(from + done, dense, n);
      CopyRun(sizeof(S), dense, sizeof(S), static_cast<std::byte*>(to) + done * stride, stride, n);
    }
  });
}

}  // namespace

void Widen(kw_dtype dtype, const void* from, int64_t stride, float* to, int64_t count) {
  WidenTo(dtype, from, stride, to, count);
}

void Widen(kw_dtype dtype, const void* from, int64_t stride, double* to, int64_t count) {
  WidenTo(dtype, from, stride, to, count);
}

void Narrow(const float* from, kw_dtype dtype, void* to, int64_t stride, int64_t count) {
  NarrowFrom(from, dtype, to, stride, count);
}

void Narrow(const double* from, kw_dtype dtype, void* to, int64_t stride, int64_t count) {
  NarrowFrom(from, dtype, to, stride, count);
}

void CopyRun(int64_t size, const void* from, int64_t from_stride, void* to, int64_t to_stride,
             int64_t count) {
  if (count <= 0) return;
  if (from_stride == size && to_stride == size) {
    std::memcpy(to, from, count * size);
    return;
  }
  DispatchSize(size, [=]<class Bits>() {
    if (from_stride == 0 && to_stride == size) {
      Bits value;
      std::memcpy(&value, from, sizeof value);
      Sweep<Bits>(count, [=](int64_t i, auto part) {
        Store(Splat(value), static_cast<Bits*>(to) + i, part);
      });
      return;
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(static_cast<std::byte*>(to) + i * to_stride,
                  static_cast<const std::byte*>(from) + i * from_stride, sizeof(Bits));
    }
  });
}

}  // namespace keyway::cpu
