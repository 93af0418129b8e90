// Hyper-connections: a residual of several streams.
#include <algorithm>
#include <array>
#include <cmath>

#include "common/registry.h"
#include "reference/array.h"

namespace keyway::reference {
namespace {

constexpr int kStreams = 4;
// A row of mixes begins with the weights of hc_pre and hc_post.
constexpr int kFirstMix = 2 * kStreams;

using Mixing = std::array<std::array<double, kStreams>, kStreams>;  // [src][dst]

void NormalizeOverDst(Mixing& c, double eps) {
  for (auto& row : c) {
    double sum = eps;
    for (const double value : row) sum += value;
    for (double& value : row) value /= sum;
  }
}

void NormalizeOverSrc(Mixing& c, double eps) {
  for (int dst = 0; dst < kStreams; ++dst) {
    double sum = eps;
    for (const auto& row : c) sum += row[dst];
    for (auto& row : c) row[dst] /= sum;
  }
}

Mixing SoftmaxOfMixes(kw::Call call, int64_t t) {
  const Array mixes = call.input(0), scale = call.input(1), base = call.input(2);
  Mixing c;
  for (int mix = kFirstMix; auto& row : c) {
    for (double& value : row) {
      value = mixes(t, mix) * scale(2) + base(mix);
      ++mix;
    }
    const double largest = std::ranges::max(row);
    for (double& value : row) value = std::exp(value - largest);
  }
  NormalizeOverDst(c, 0);
  return c;
}

// c after that many normalizations, which are over src and over dst by turns.
Mixing Sinkhorn(Mixing c, double eps, int64_t normalizations) {
  for (auto& row : c) {
    for (double& value : row) value += eps;
  }
  for (int64_t i = 0; i < normalizations; ++i) {
    (i % 2 == 0 ? NormalizeOverSrc : NormalizeOverDst)(c, eps);
  }
  return c;
}

template <class Visit>
void ForEachEntry(Visit visit) {
  for (int src = 0; src < kStreams; ++src) {
    for (int dst = 0; dst < kStreams; ++dst) visit(src, dst);
  }
}

void HcComb(kw::Call call) {
  const Array y = call.output();
  const int64_t normalizations = 2 * call.attr(1).integer() - 1;
  for (int64_t t = 0; t < y.dim(0); ++t) {
    const Mixing c = Sinkhorn(SoftmaxOfMixes(call, t), call.attr(0).real(), normalizations);
    ForEachEntry([&](int src, int dst) { y(t, src, dst) = c[src][dst]; });
  }
}

// From the gradient of log(c) to that of the logarithms before the normalization that gave c.
void Unnormalize(Mixing& gradient, const Mixing& c, bool over_src) {
  std::array<double, kStreams> sums{};
  ForEachEntry([&](int src, int dst) { sums[over_src ? dst : src] += gradient[src][dst]; });
  ForEachEntry(
      [&](int src, int dst) { gradient[src][dst] -= c[src][dst] * sums[over_src ? dst : src]; });
}

void HcCombBackward(kw::Call call) {
  const Array dc = call.input(3), dlogits = call.output();
  const double eps = call.attr(0).real();
  const int64_t normalizations = 2 * call.attr(1).integer() - 1;
  for (int64_t t = 0; t < dc.dim(0); ++t) {
    const Mixing p = SoftmaxOfMixes(call, t);
    Mixing gradient = Sinkhorn(p, eps, normalizations);
    ForEachEntry([&](int src, int dst) { gradient[src][dst] *= dc(t, src * kStreams + dst); });
    for (int64_t i = normalizations; i > 0; --i) {
      Unnormalize(gradient, Sinkhorn(p, eps, i), i % 2 == 1);
    }
    ForEachEntry([&](int src, int dst) {
      if (eps > 0) gradient[src][dst] *= p[src][dst] / (p[src][dst] + eps);
    });
    Unnormalize(gradient, p, false);
    ForEachEntry([&](int src, int dst) { dlogits(t, src * kStreams + dst) = gradient[src][dst]; });
  }
}

void HcPre(kw::Call call) {
  const Array x = call.input(0), w = call.input(1), y = call.output();
  ForEachIndex(y.dims(), [&](const Index& index) {
    const int64_t t = index[0], d = index[1];
    double sum = 0;
    for (int64_t i = 0; i < x.dim(1); ++i) sum += w(t, i) * x(t, i, d);
    y(t, d) = sum;
  });
}

void HcPost(kw::Call call) {
  const Array x = call.input(0), res = call.input(1), post = call.input(2), c = call.input(3);
  const Array y = call.output();
  ForEachIndex(y.dims(), [&](const Index& index) {
    const int64_t t = index[0], dst = index[1], d = index[2];
    double sum = post(t, dst) * x(t, d);
    for (int64_t src = 0; src < res.dim(1); ++src) sum += c(t, src, dst) * res(t, src, d);
    y(t, dst, d) = sum;
  });
}

KEYWAY_KERNELS(kw::Kernel<HcComb>("hc_comb"), kw::Kernel<HcCombBackward>("hc_comb_backward"),
               kw::Kernel<HcPre>("hc_pre"), kw::Kernel<HcPost>("hc_post"));

}  // namespace
}  // namespace keyway::reference
