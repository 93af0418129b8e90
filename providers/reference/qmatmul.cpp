// Products with weights of a block type.
#include "common/registry.h"
#include "reference/array.h"
#include "reference/blocks.h"
#include "reference/dot.h"

namespace keyway::reference {
namespace {

// All of x, and one row of w.
struct QFactors {
  QFactors(kw::Call call, kw::Workspace& workspace)
      : x(workspace.Take<double>(call.input(0).numel())),
        decoded(workspace.Take<float>(call.input(1).dim(1))),
        row(workspace.Take<double>(call.input(1).dim(1))) {}

  double* x;
  float* decoded;
  double* row;
};

void QMatmul(kw::Call call, QFactors factors) {
  const Array x = call.input(0), w = call.input(1), y = call.output();
  const int64_t n = w.dim(0), k = w.dim(1);
  for (int64_t i = 0; i < x.numel(); ++i) factors.x[i] = x[i];
  for (int64_t j = 0; j < n; ++j) {
    if (kw::IsBlock(w.dtype())) {
      DecodeRun(w.dtype(), w.at(j), k, factors.decoded);
      std::copy_n(factors.decoded, k, factors.row);
    } else {
      std::copy_n(w.at<const double>(j), k, factors.row);
    }
    for (int64_t i = 0; i < y.rows(); ++i) y[i * n + j] = Dot(factors.x + i * k, factors.row, k);
  }
}

KEYWAY_KERNELS(kw::Kernel<QMatmul>("qmatmul"));

}  // namespace
}  // namespace keyway::reference
