// Times the cpu provider's f32 products beside OpenBLAS's, taking turns, and prints the ratios.
#include <cblas.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <random>
#include <thread>

#include "keyway/keyway.hpp"

namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

struct Case {
  int m;
  int n;
  int k;
  // b is stored as [n, k], as linear's weights are. Neither side packs it ahead of time.
  bool transposed;
};

constexpr Case kCases[] = {
    {64, 64, 64, false},      {256, 256, 256, false}, {1024, 1024, 1024, false},
    {1024, 1024, 1024, true}, {128, 3072, 768, true}, {1, 4096, 4096, true},
    {1, 4096, 4096, false},   {8, 2048, 2048, true},  {32, 2048, 2048, false},
    {2048, 8, 2048, false},
};

struct alignas(64) Line {
  float values[16];
};

class Matrix {
 public:
  Matrix(int rows, int cols)
      : rows_(rows), cols_(cols), lines_(new Line[size() / std::size(Line().values) + 1]) {
    std::minstd_rand random(rows + cols);
    std::generate_n(data(), size(),
                    [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
  }

  size_t size() const { return static_cast<size_t>(rows_) * cols_; }
  float* data() const { return reinterpret_cast<float*>(lines_.get()); }
  keyway::Tensor tensor() const { return {data(), {rows_, cols_}}; }

 private:
  int rows_;
  int cols_;
  std::unique_ptr<Line[]> lines_;
};

// The best time of one call in a short turn, in seconds.
template <class Call>
double Turn(const Call& call) {
  double best = INFINITY;
  for (const auto end = Clock::now() + 30ms; Clock::now() < end;) {
    const auto start = Clock::now();
    call();
    best = std::min(best, std::chrono::duration<double>(Clock::now() - start).count());
  }
  return best;
}

void OpenBlas(const Case& size, const float* a, const float* b, float* c) {
  const auto [m, n, k, transposed] = size;
  if (m > 1) {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, transposed ? CblasTrans : CblasNoTrans, m, n, k, 1, a,
                k, b, transposed ? k : n, 0, c, n);
  } else if (transposed) {
    // For one row, gemv is several times quicker than gemm.
    cblas_sgemv(CblasRowMajor, CblasNoTrans, n, k, 1, b, k, a, 1, 0, c, 1);
  } else {
    cblas_sgemv(CblasRowMajor, CblasTrans, k, n, 1, b, n, a, 1, 0, c, 1);
  }
}

// Returns whether the two agree.
bool Compare(const keyway::Host& host, int threads, const Case& size) {
  const Matrix a(size.m, size.k), ours(size.m, size.n), theirs(size.m, size.n);
  const Matrix b = size.transposed ? Matrix(size.n, size.k) : Matrix(size.k, size.n);
  const keyway::Tensor x = a.tensor(), w = b.tensor(), y = ours.tensor();
  const char* const op = size.transposed ? "linear" : "matmul";
  keyway::Plan plan = host.Prepare(op, {x, w}, {y});

  double keyway = INFINITY, openblas = INFINITY;
  for (int round = 0; round < 9; ++round) {
    keyway = std::min(keyway, Turn([&] { plan.Run({x, w}, {y}); }));
    openblas = std::min(openblas, Turn([&] { OpenBlas(size, a.data(), b.data(), theirs.data()); }));
    // OpenBLAS's workers spin for about 100 ms after a call.
    if (threads > 1) std::this_thread::sleep_for(150ms);
  }
  const double gflop = 2e-9 * size.m * size.n * size.k;
  std::printf("%7d  %-6s %5d %5d %5d %8.1f %9.1f %6.2f\n", threads, op, size.m, size.n, size.k,
              gflop / keyway, gflop / openblas, openblas / keyway);
  return std::equal(ours.data(), ours.data() + ours.size(), theirs.data(),
                    [&](float p, float q) { return std::fabs(p - q) <= 1e-6F * size.k; });
}

}  // namespace

int main() try {
  std::printf("OpenBLAS runs its %s kernels. Speeds are in GFLOP/s.\n", openblas_get_corename());
  std::printf("threads  op         m     n     k   Keyway  OpenBLAS  ratio\n");
  for (const int threads : {1, 2}) {
    openblas_set_num_threads(threads);
    if (openblas_get_num_threads() != threads) {
      std::printf("This build of OpenBLAS cannot use %d threads.\n", threads);
      continue;
    }
    keyway::Policy policy;
    policy.require = "cpu";
    keyway::Options options;
    options.threads = threads;
    options.policy = &policy;
    const keyway::Host host(options);
    for (const Case& size : kCases) {
      if (Compare(host, threads, size)) continue;
      std::fprintf(stderr, "gemm: the two results differ\n");
      return EXIT_FAILURE;
    }
  }
} catch (const keyway::Error& error) {
  std::fprintf(stderr, "gemm: %s\n", error.what());
  return EXIT_FAILURE;
}
