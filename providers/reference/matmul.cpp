// Matrix products. Each factor is read into doubles once, since it is used many times.
#include <cinttypes>

#include "common/registry.h"
#include "reference/array.h"
#include "reference/dot.h"
#include "reference/read.h"

namespace keyway::reference {
namespace {

// One row of the first input, and one matrix of the second with its K axis last.
struct Factors {
  Factors(kw::Call call, kw::Workspace& workspace)
      : k(call.input(0).dim(-1)),
        row(workspace.Take<double>(k)),
        matrix(workspace.Take<double>(call.input(1).dim(-2) * call.input(1).dim(-1))) {}

  double Product(int64_t column) const { return Dot(row, matrix + column * k, k); }

  int64_t k;
  double* row;
  double* matrix;
};

// Sums of 8-bit products are exact in a double, and assignment saturates them.
void Matmul(kw::Call call, Factors factors) {
  const Array a = call.input(0), b = call.input(1), y = call.output();
  const int rank = y.rank();
  const auto at = [&](Index batch, int64_t row, int64_t column) {
    batch[rank - 2] = row;
    batch[rank - 1] = column;
    return batch;
  };
  ForEachIndex(y.dims().first(rank - 2), [&](const Index& batch) {
    for (int64_t n = 0; n < y.dim(-1); ++n) {
      for (int64_t k = 0; k < factors.k; ++k) {
        factors.matrix[n * factors.k + k] = b.Broadcast(at(batch, k, n), rank);
      }
    }
    for (int64_t m = 0; m < y.dim(-2); ++m) {
      for (int64_t k = 0; k < factors.k; ++k) factors.row[k] = a.Broadcast(at(batch, m, k), rank);
      for (int64_t n = 0; n < y.dim(-1); ++n) y[at(batch, m, n)] = factors.Product(n);
    }
  });
}

void Linear(kw::Call call, Factors factors) {
  const Array x = call.input(0), w = call.input(1), bias = call.input(2), y = call.output();
  const int64_t outputs = w.dim(0);
  ReadRun(w, 0, w.numel(), factors.matrix);
  for (int64_t row = 0; row < x.rows(); ++row) {
    ReadRun(x, row * factors.k, factors.k, factors.row);
    for (int64_t n = 0; n < outputs; ++n) {
      y[row * outputs + n] = factors.Product(n) + (bias ? double{bias[n]} : 0);
    }
  }
}

kw_status MatmulId(kw::Call call, Factors factors) {
  const Array x = call.input(0), w = call.input(1), ids = call.input(2), y = call.output();
  const int64_t experts = w.dim(0), outputs = w.dim(1), inputs_each = x.dim(1);
  for (int64_t i = 0; i < ids.numel(); ++i) {
    if (const int64_t id = ids[i].integer(); id < 0 || id >= experts) {
      return call.Fail(KW_OUT_OF_RANGE, "ids holds %" PRId64 ", but w has %" PRId64 " experts", id,
                       experts);
    }
  }
  for (int64_t expert = 0; expert < experts; ++expert) {
    ReadRun(w, expert * outputs * factors.k, outputs * factors.k, factors.matrix);
    ForEachIndex(ids.dims(), [&](const Index& index) {
      if (ids[index].integer() != expert) return;
      const int64_t t = index[0], u = index[1];
      ReadRun(x, (t * inputs_each + u % inputs_each) * factors.k, factors.k, factors.row);
      for (int64_t n = 0; n < outputs; ++n) y(t, u, n) = factors.Product(n);
    });
  }
  return KW_OK;
}

// Forward substitution. `factors.matrix` holds the columns of x, before they are rounded.
void SolveTri(kw::Call call, Factors factors) {
  const Array a = call.input(0), b = call.input(1), x = call.output();
  const int64_t size = b.dim(-2), columns = b.dim(-1);
  for (int64_t row = 0; row < b.rows(); ++row) {
    const int64_t i = row % size;
    ReadRun(a, row * size, i + 1, factors.row);
    for (int64_t j = 0; j < columns; ++j) {
      double* const solved = factors.matrix + j * size;
      solved[i] = (b[row * columns + j] - Dot(factors.row, solved, i)) / factors.row[i];
      x[row * columns + j] = solved[i];
    }
  }
}

KEYWAY_KERNELS(kw::Kernel<Matmul>("matmul"), kw::Kernel<Linear>("linear"),
               kw::Kernel<MatmulId>("matmul_id"), kw::Kernel<SolveTri>("solve_tri"));

}  // namespace
}  // namespace keyway::reference
