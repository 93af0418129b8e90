// Ops that make a tensor from a few numbers.
#include <cmath>

#include "common/registry.h"
#include "reference/movement.h"

namespace keyway::reference {
namespace {

void Fill(kw::Call call) {
  const Array y = call.output();
  for (int64_t i = 0; i < y.numel(); ++i) SetNumber(y, y[i], call.attr(1));
}

void Arange(kw::Call call) {
  const Array y = call.output();
  const double start = call.attr(0).real(), step = call.attr(2).real();
  for (int64_t i = 0; i < y.numel(); ++i) y[i] = start + static_cast<double>(i) * step;
}

void TimestepEmbedding(kw::Call call) {
  const Array t = call.input(0), y = call.output();
  const int64_t dim = y.dim(1), n = dim / 2;
  for (int64_t i = 0; i < t.numel(); ++i) {
    for (int64_t j = 0; j < n; ++j) {
      const double exponent = -static_cast<double>(j) / static_cast<double>(n);
      const double angle = t[i] * std::pow(call.attr(1).real(), exponent);
      y(i, j) = std::cos(angle);
      y(i, n + j) = std::sin(angle);
    }
    if (dim % 2 == 1) y(i, dim - 1) = 0.0;
  }
}

KEYWAY_KERNELS(kw::Kernel<Fill>("fill"), kw::Kernel<Arange>("arange"),
               kw::Kernel<TimestepEmbedding>("timestep_embedding"));

}  // namespace
}  // namespace keyway::reference
