// solve_tri, by blocks of rows: a product takes away what the rows above contribute, which leaves a
// small triangle for substitution.
#include <algorithm>

#include "common/registry.h"
#include "cpu/gemm/layers.h"
#include "cpu/simd/loop.h"
#include "cpu/simd/vec.h"

namespace keyway::cpu {
namespace {

constexpr int64_t kSolveRows = 12;
constexpr int64_t kSolveCols = 64;

// The columns being solved are kept side by side, as panels are, so products need not pack them.
template <class T>
struct SolveScratch {
  SolveScratch(kw::Call call, kw::Workspace& workspace)
      : gemm(workspace.TakePerWorker<T>(
            GemmScratch<T>(kSolveRows, kSolveCols, call.output().dim(-2)))),
        solved(workspace.TakePerWorker<T>(call.output().dim(-2) * kSolveCols)) {}

  kw::PerWorker<T> gemm;
  kw::PerWorker<T> solved;
};

// Four vectors at once hide some of the wait for each division.
template <class T>
void Substitute(const Matrix& a, int64_t rows, int64_t cols, T* x) {
  constexpr int kVectors = 4;
  for (int64_t col = 0; col < cols; col += kVectors * kLanes<T>) {
    for (int64_t i = 0; i < rows; ++i) {
      T* const row = x + i * kSolveCols + col;
      Vec<T> rest[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) rest[v] = Load(row + v * kLanes<T>);
      for (int64_t j = 0; j < i; ++j) {
        const Vec<T> factor = Splat(*a.From(i, j).as<T>());
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) {
          rest[v] = hn::NegMulAdd(factor, Load(x + j * kSolveCols + col + v * kLanes<T>), rest[v]);
        }
      }
      const Vec<T> pivot = Splat(*a.From(i, i).as<T>());
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) Store(rest[v] / pivot, row + v * kLanes<T>);
    }
  }
}

template <class T>
void SolveColumns(int64_t size, int64_t cols, const Matrix& a, const Matrix& b, T* x, T* gemm) {
  if (cols < kSolveCols) std::fill_n(x, size * kSolveCols, T{0});
  Matrix above = RowMajor(x, kSolveCols);
  above.panel_stride = PanelWidth(kDType<T>) * sizeof(T);
  for (int64_t row = 0; row < size; row += kSolveRows) {
    const int64_t rows = std::min(kSolveRows, size - row);
    T* const block = x + row * kSolveCols;
    Gemm({.m = rows,
          .n = cols,
          .k = row,
          .a = a.From(row, 0),
          .b = above,
          .c = RowMajor(block, kSolveCols),
          .alpha = -1,
          .bias = b.From(row, 0)},
         gemm);
    Substitute(a.From(row, row), rows, cols, block);
  }
}

template <class T>
void SolveTri(kw::Call call, const SolveScratch<T>& scratch) {
  const kw::Tensor a = call.input(0), b = call.input(1), x = call.output();
  const int64_t size = x.dim(-2), width = x.dim(-1), parts = CeilDiv(width, kSolveCols);
  const Loop batch({x, a, b}, 2);
  const int64_t grain = Grain(static_cast<double>(size) * (size + 30));
  call.ForRanges(batch.size() * parts, grain, [&](int64_t begin, int64_t end, int worker) {
    for (int64_t task = begin; task < end; ++task) {
      const Places places = batch.At(task / parts);
      const int64_t col = task % parts * kSolveCols;
      const int64_t cols = std::min(kSolveCols, width - col);
      const Matrix from_a{places.at(1), a.dtype(), a.stride(-2), a.stride(-1)};
      const Matrix from_b{places.at(2), b.dtype(), b.stride(-2), b.stride(-1)};
      T* const solved = scratch.solved[worker];
      SolveColumns(size, cols, from_a, from_b.From(0, col), solved, scratch.gemm[worker]);
      NarrowMatrix(size, cols, solved, kSolveCols, RowMajor(places.at<T>(0) + col, width));
    }
  });
}

KEYWAY_KERNELS(kw::Kernel<SolveTri<float>>("solve_tri_f32"),
               kw::Kernel<SolveTri<double>>("solve_tri_f64"));

}  // namespace
}  // namespace keyway::cpu
