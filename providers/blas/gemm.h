// Calls CBLAS without ever waking the library's own threads, and without changing their setting,
// which belongs to the application.
#pragma once

#include <cstddef>
#include <cstdint>

#include "keyway/cpp/call.hpp"

namespace keyway::blas {

// Strides are in elements.
template <class T>
struct Matrix {
  Matrix From(int64_t row, int64_t col) const {
    return {data + row * row_stride + col * col_stride, row_stride, col_stride};
  }

  T* data = nullptr;
  int64_t row_stride = 0;
  int64_t col_stride = 0;
};

// c[m, n] = a[m, k] * b[k, n] + bias. The rows of `c` are dense, and `bias` may be null.
template <class T>
struct Product {
  int64_t m;
  int64_t n;
  int64_t k;
  Matrix<T> a;
  Matrix<T> b;
  Matrix<T> c;
  Matrix<T> bias;
};

// On the calling thread.
template <class T>
void Gemm(const Product<T>& product);

// Whether several threads may be inside the library at once.
bool IsReentrant();

// Runs task(index, worker) for tasks of about `work` multiply-adds each, on the host's threads.
template <class Task>
void ForEachTask(kw::Call call, int64_t count, double work, const Task& task) {
  constexpr double kTaskWork = 1 << 19;
  const int64_t grain = IsReentrant() ? static_cast<int64_t>(kTaskWork / (work + 1)) + 1 : count;
  call.ForRanges(count, grain, [&](int64_t begin, int64_t end, int worker) {
    for (int64_t i = begin; i < end; ++i) task(i, worker);
  });
}

// The kernels that the library chose for this CPU, or null if it does not say.
const char* CoreName();

}  // namespace keyway::blas
