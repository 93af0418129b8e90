// Products with quantized weights: of a block type, or of 4 bits with scales in tensors of their
// own.
#include "common/nf4.h"
#include "common/registry.h"
#include "reference/array.h"
#include "reference/dot.h"
#include "reference/read.h"

namespace keyway::reference {
namespace {

// All of x, and one row of weights.
struct Terms {
  Terms(kw::Call call, kw::Workspace& workspace)
      : x(workspace.Take<double>(call.input(0).numel())),
        weights(workspace.Take<double>(call.input(0).dim(-1))) {}

  double* x;
  double* weights;
};

// y = x * transpose(w), where read_row(n) puts row n of w in `terms.weights`.
template <class ReadRow>
void TimesRows(kw::Call call, Terms terms, ReadRow read_row) {
  const Array x = call.input(0), y = call.output();
  const int64_t depth = x.dim(-1), outputs = y.dim(-1);
  ReadRun(x, 0, x.numel(), terms.x);
  for (int64_t n = 0; n < outputs; ++n) {
    read_row(n);
    for (int64_t row = 0; row < x.rows(); ++row) {
      y[row * outputs + n] = Dot(terms.x + row * depth, terms.weights, depth);
    }
  }
}

// The same, where w[n, k] is weight(n, k).
template <class Weight>
void TimesWeights(kw::Call call, Terms terms, Weight weight) {
  const int64_t depth = call.input(0).dim(-1);
  TimesRows(call, terms, [&](int64_t n) {
    for (int64_t k = 0; k < depth; ++k) terms.weights[k] = weight(n, k);
  });
}

void QMatmul(kw::Call call, Terms terms) {
  const Array w = call.input(1);
  TimesRows(call, terms, [&](int64_t n) { ReadRun(w, n * w.dim(1), w.dim(1), terms.weights); });
}

void Nf4Matmul(kw::Call call, Terms terms) {
  const Array packed = call.input(1), absmax = call.input(2);
  const int64_t block_size = call.attr(0).integer();
  TimesWeights(call, terms, [&](int64_t n, int64_t k) -> double {
    const int64_t byte = packed(n, k / 2).integer();
    return double{kNf4Values[k % 2 == 0 ? byte / 16 : byte % 16]} * absmax(n, k / block_size);
  });
}

void Int4Matmul(kw::Call call, Terms terms) {
  const Array packed = call.input(1), scales = call.input(2), zeros = call.input(3);
  const int64_t group = call.attr(0).integer();
  TimesWeights(call, terms, [&](int64_t n, int64_t k) -> double {
    const int64_t byte = packed(n, k / 2).integer();
    const int64_t nibble = k % 2 == 0 ? byte % 16 : byte / 16;
    const int64_t zero = zeros ? zeros(n, k / group).integer() : 8;
    return static_cast<double>(nibble - zero) * scales(n, k / group);
  });
}

KEYWAY_KERNELS(kw::Kernel<QMatmul>("qmatmul"), kw::Kernel<Nf4Matmul>("nf4_matmul"),
               kw::Kernel<Int4Matmul>("int4_matmul"));

}  // namespace
}  // namespace keyway::reference
