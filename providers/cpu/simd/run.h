// Small steps on dense runs of float or double, inline because the runs are often short.
#pragma once

#include <cstdint>

#include "cpu/simd/vec.h"

namespace keyway::cpu {

template <class T>
HWY_INLINE void SetAll(T* to, int64_t count, T value) {
  Sweep<T>(count, [=](int64_t i, auto part) KEYWAY_INLINE { Store(Splat(value), to + i, part); });
}

// `to` may be `from`.
template <class T>
HWY_INLINE void ScaleRun(const T* from, T factor, T* to, int64_t count) {
  Sweep<T>(count, [=](int64_t i, auto part)
                      KEYWAY_INLINE { Store(Load(from + i, part) * Splat(factor), to + i, part); });
}
template <class T>
HWY_INLINE void ScaleRun(T* run, T factor, int64_t count) {
  ScaleRun(run, factor, run, count);
}

template <class T>
bool AllFinite(const T* values, int64_t count) {
  Vec<T> nan_unless_finite = Splat<T>(0);
  Sweep<T>(count, [&](int64_t i, auto part) KEYWAY_INLINE {
    const Vec<T> value = Load(values + i, part);
    nan_unless_finite |= value - value;
  });
  return !AnyNan(nan_unless_finite);
}

}  // namespace keyway::cpu
