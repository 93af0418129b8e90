// Softmax along the last axis, its relatives and their gradients.
#include <bit>
#include <cmath>

#include "common/registry.h"
#include "reference/row.h"

namespace keyway::reference {
namespace {

template <bool kLog>
void Softmax(kw::Call call) {
  for (int64_t row = 0; row < Array(call.input(0)).rows(); ++row) {
    const Row x(call.input(0), row), y(call.output(), row);
    const Distribution softmax(x);
    for (int64_t i = 0; i < x.size(); ++i) {
      y[i] = kLog ? softmax.LogProbability(x[i]) : softmax.Probability(x[i]);
    }
  }
}

void SoftmaxBackward(kw::Call call) {
  for (int64_t row = 0; row < Array(call.input(0)).rows(); ++row) {
    const Row y(call.input(0), row), dy(call.input(1), row), dx(call.output(), row);
    const double total = Sum(y.size(), [&](int64_t i) { return y[i] * dy[i]; });
    for (int64_t i = 0; i < y.size(); ++i) dx[i] = y[i] * (dy[i] - total);
  }
}

void LogSoftmaxBackward(kw::Call call) {
  for (int64_t row = 0; row < Array(call.input(0)).rows(); ++row) {
    const Row y(call.input(0), row), dy(call.input(1), row), dx(call.output(), row);
    const double total = Sum(y.size(), [&](int64_t i) { return dy[i]; });
    for (int64_t i = 0; i < y.size(); ++i) dx[i] = dy[i] - std::exp(y[i]) * total;
  }
}

double AlibiSlope(int64_t head, int64_t heads, double max_bias) {
  const auto h = static_cast<double>(head);
  const auto p = static_cast<double>(std::bit_floor(static_cast<uint64_t>(heads)));
  return std::exp2(-max_bias * (h < p ? (h + 1) / p : (2 * (h - p) + 1) / (2 * p)));
}

void MaskedSoftmax(kw::Call call) {
  const Array x = call.input(0), mask = call.input(1), sinks = call.input(2), y = call.output();
  const double scale = call.attr(0).real(), max_bias = call.attr(1).real();
  const int64_t n = x.dim(3);
  const int64_t mask_batch = mask && mask.rank() > 3 ? mask.dim(-4) : 1;
  const int64_t mask_heads = mask && mask.rank() > 2 ? mask.dim(-3) : 1;

  ForEachIndex(x.dims().first(3), [&](const Index& at) {
    const int64_t b = at[0], h = at[1], s = at[2];
    const double slope = AlibiSlope(h, x.dim(1), max_bias);
    const auto logit = [&](int64_t i) -> double {
      if (i == n) return sinks[h];
      const double bias = mask ? mask.Broadcast({b % mask_batch, h % mask_heads, s, i}, 4) : 0.0;
      return scale * x(b, h, s, i) + slope * bias;
    };
    bool masked = true;
    for (int64_t i = 0; i < n; ++i) masked = masked && logit(i) == -HUGE_VAL;
    const Distribution softmax(sinks ? n + 1 : n, logit);
    for (int64_t i = 0; i < n; ++i) y(b, h, s, i) = masked ? 0 : softmax.Probability(logit(i));
  });
}

KEYWAY_KERNELS(kw::Kernel<Softmax<false>>("softmax"), kw::Kernel<Softmax<true>>("log_softmax"),
               kw::Kernel<SoftmaxBackward>("softmax_backward"),
               kw::Kernel<LogSoftmaxBackward>("log_softmax_backward"),
               kw::Kernel<MaskedSoftmax>("masked_softmax"));

}  // namespace
}  // namespace keyway::reference
