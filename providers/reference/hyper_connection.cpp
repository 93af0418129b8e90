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

void HcComb(kw::Call call) {
  const Array mixes = call.input(0), scale = call.input(1), base = call.input(2), y = call.output();
  const double eps = call.attr(0).real();
  for (int64_t t = 0; t < mixes.dim(0); ++t) {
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
    for (auto& row : c) {
      for (double& value : row) value += eps;
    }
    NormalizeOverSrc(c, eps);
    for (int64_t round = 1; round < call.attr(1).integer(); ++round) {
      NormalizeOverDst(c, eps);
      NormalizeOverSrc(c, eps);
    }
    for (int src = 0; src < kStreams; ++src) {
      for (int dst = 0; dst < kStreams; ++dst) y(t, src, dst) = c[src][dst];
    }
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

KEYWAY_KERNELS(kw::Kernel<HcComb>("hc_comb"), kw::Kernel<HcPre>("hc_pre"),
               kw::Kernel<HcPost>("hc_post"));

}  // namespace
}  // namespace keyway::reference
