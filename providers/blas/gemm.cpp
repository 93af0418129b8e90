// Cuts a product into calls that CBLAS can express, and that it keeps on the calling thread.
#include "blas/gemm.h"

#include <cblas.h>

#include <algorithm>
#include <climits>
#include <mutex>
#include <optional>
#include <type_traits>

// Null with any other CBLAS.
// NOLINTBEGIN(readability-redundant-declaration)
extern "C" {
[[gnu::weak]] int openblas_get_parallel();
[[gnu::weak]] int openblas_get_num_threads();
[[gnu::weak]] char* openblas_get_corename();
}
// NOLINTEND(readability-redundant-declaration)

namespace keyway::blas {
namespace {

// OpenBLAS starts threads for more multiply-adds than this: 65,536 * GEMM_MULTITHREAD_THRESHOLD.
constexpr int64_t kUnthreadedWork = 1 << 18;
// Some of its kernels add a whole row of terms in order, which loses accuracy in a long one.
constexpr int64_t kMostTerms = 512;

// Held inside a library that is not reentrant. Its buffers serve every dtype, and so must this.
constinit std::mutex library_mutex;

struct Operand {
  CBLAS_TRANSPOSE transpose;
  int leading;
};

// Nothing, if CBLAS cannot express these strides.
template <class T>
std::optional<Operand> Describe(const Matrix<T>& matrix, int64_t rows, int64_t cols) {
  const auto leading = [](int64_t lines, int64_t apart, int64_t length, int64_t step) {
    const int64_t stride = lines == 1 ? length : apart;
    return (length == 1 || step == 1) && stride >= length && stride <= INT_MAX ? stride : 0;
  };
  if (const int64_t stride = leading(rows, matrix.row_stride, cols, matrix.col_stride)) {
    return Operand{CblasNoTrans, static_cast<int>(stride)};
  }
  if (const int64_t stride = leading(cols, matrix.col_stride, rows, matrix.row_stride)) {
    return Operand{CblasTrans, static_cast<int>(stride)};
  }
  return std::nullopt;
}

// Halves the product until each piece can be one call.
template <class T>
void Multiply(Product<T> piece, T beta, int64_t most_work) {
  auto& [m, n, k, a, b, c, bias] = piece;
  const auto left = Describe(a, m, k), right = Describe(b, k, n), result = Describe(c, m, n);
  const bool rows_fit = m == 1 || (left && result);
  if (left && right && result && k <= kMostTerms && m * n <= most_work / k) {
    constexpr auto kGemm = [] {
      if constexpr (std::is_same_v<T, float>) {
        return cblas_sgemm;
      } else {
        return cblas_dgemm;
      }
    }();
    return kGemm(CblasRowMajor, left->transpose, right->transpose, m, n, k, 1, a.data,
                 left->leading, b.data, right->leading, beta, c.data, result->leading);
  }

  const bool too_deep = k > kMostTerms || k > std::max(m, n);
  int64_t& length = !rows_fit ? m : too_deep ? k : m > n ? m : n;
  const int64_t whole = length;
  const int64_t half = whole > 32 ? (whole + 31) / 32 * 16 : whole / 2;
  length = half;
  Multiply(piece, beta, most_work);
  length = whole - half;
  a = a.From(&length == &m ? half : 0, &length == &k ? half : 0);
  b = b.From(&length == &k ? half : 0, &length == &n ? half : 0);
  c = c.From(&length == &m ? half : 0, &length == &n ? half : 0);
  Multiply(piece, &length == &k ? T{1} : beta, most_work);
}

}  // namespace

// A serial OpenBLAS hands out its buffers without a lock, unless it was built to take one.
bool IsReentrant() { return openblas_get_parallel == nullptr || openblas_get_parallel() != 0; }

const char* CoreName() { return openblas_get_corename ? openblas_get_corename() : nullptr; }

template <class T>
void Gemm(const Product<T>& product) {
  const bool started = product.bias.data != nullptr || product.k == 0;
  for (int64_t i = 0; started && i < product.m; ++i) {
    T* const row = product.c.From(i, 0).data;
    for (int64_t j = 0; j < product.n; ++j) {
      row[j] = product.bias.data ? *product.bias.From(i, j).data : 0;
    }
  }
  if (product.k == 0) return;

  std::unique_lock lock(library_mutex, std::defer_lock);
  if (!IsReentrant()) lock.lock();
  // An OpenMP build takes its count from the calling thread's, whatever it last reported.
  const bool has_no_threads =
      openblas_get_parallel && openblas_get_parallel() <= 1 && openblas_get_num_threads() == 1;
  Multiply<T>(product, started ? 1 : 0, has_no_threads ? INT64_MAX : kUnthreadedWork);
}

template void Gemm(const Product<float>&);
template void Gemm(const Product<double>&);

}  // namespace keyway::blas
