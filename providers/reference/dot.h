// What products and convolutions have in common.
#pragma once

#include <cstdint>

namespace keyway::reference {

// Summed by halves, so that it stays accurate enough to judge f64 kernels however long it is.
inline double Dot(const double* a, const double* b, int64_t count) {
  if (count > 16) {
    const int64_t half = count / 2;
    return Dot(a, b, half) + Dot(a + half, b + half, count - half);
  }
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

}  // namespace keyway::reference
