// Normalisation, and its gradients.
#include <algorithm>
#include <cmath>

#include "common/registry.h"
#include "reference/row.h"

namespace keyway::reference {
namespace {

// Maps a row to one of unit mean square, after taking away its mean if `centered`.
class Normalizer {
 public:
  Normalizer(Row x, bool centered, double eps) {
    const int64_t n = x.size();
    if (centered) {
      // Measured from one of the values, so that a large mean costs no digits.
      origin_ = x[0];
      mean_ = Sum(n, [&](int64_t i) { return x[i] - origin_; }) / n;
    }
    const Total squares = Sum(n, [&](int64_t i) { return Deviation(x[i]) * Deviation(x[i]); });
    r_ = 1 / std::sqrt(squares / n + eps);
  }

  Total r() const { return r_; }
  double operator()(double x) const { return Deviation(x) * r_; }

 private:
  Total Deviation(double x) const { return x - origin_ - mean_; }

  Total origin_ = 0, mean_ = 0, r_;
};

template <bool kCentered>
void Norm(kw::Call call) {
  const Array weight = call.input(1), bias = call.input(2);
  for (int64_t row = 0; row < Array(call.input(0)).rows(); ++row) {
    const Row x(call.input(0), row), y(call.output(), row);
    const Normalizer normalize(x, kCentered, call.attr(0).real());
    for (int64_t i = 0; i < x.size(); ++i) {
      y[i] = normalize(x[i]) * (weight ? weight[i] : 1.0) + (bias ? bias[i] : 0.0);
    }
  }
}

struct ColumnTotals {
  ColumnTotals(kw::Call call, kw::Workspace& workspace)
      : dweight(workspace.Take<Total>(call.input(0).dim(-1))),
        dbias(workspace.Take<Total>(call.input(0).dim(-1))) {}

  Total *dweight, *dbias;
};

template <bool kCentered>
void NormBackward(kw::Call call, ColumnTotals totals) {
  const Array weight = call.input(2), dweight = call.output(1), dbias = call.output(2);
  const int64_t size = call.input(0).dim(-1);
  std::fill_n(totals.dweight, size, 0);
  std::fill_n(totals.dbias, size, 0);

  for (int64_t row = 0; row < Array(call.input(0)).rows(); ++row) {
    const Row x(call.input(0), row), dy(call.input(1), row), dx(call.output(), row);
    const Normalizer normalize(x, kCentered, call.attr(0).real());
    const auto n = [&](int64_t i) { return normalize(x[i]); };
    const auto g = [&](int64_t i) { return dy[i] * (weight ? weight[i] : 1.0); };
    const Total mean_g = kCentered ? Sum(size, g) / size : 0;
    const Total mean_gn = Sum(size, [&](int64_t i) { return g(i) * n(i); }) / size;
    for (int64_t i = 0; i < size; ++i) {
      totals.dweight[i] += dy[i] * n(i);
      totals.dbias[i] += dy[i];
      dx[i] = static_cast<double>(normalize.r() * (g(i) - mean_g - n(i) * mean_gn));
    }
  }
  for (int64_t i = 0; weight && i < size; ++i) {
    dweight[i] = static_cast<double>(totals.dweight[i]);
    dbias[i] = static_cast<double>(totals.dbias[i]);
  }
}

void GroupNorm(kw::Call call) {
  const Array images = call.input(0);
  const int64_t channels = images.dim(1), area = images.dim(2) * images.dim(3);
  const int64_t group = (channels - 1) / call.attr(0).integer() + 1;
  for (int64_t image = 0; image < images.dim(0); ++image) {
    for (int64_t channel = 0; channel < channels; channel += group) {
      const int64_t first = (image * channels + channel) * area;
      const int64_t size = std::min(group, channels - channel) * area;
      const Row x(images, first, size), y(call.output(), first, size);
      const Normalizer normalize(x, true, call.attr(1).real());
      for (int64_t i = 0; i < size; ++i) y[i] = normalize(x[i]);
    }
  }
}

void L2Norm(kw::Call call) {
  for (int64_t row = 0; row < Array(call.input(0)).rows(); ++row) {
    const Row x(call.input(0), row), y(call.output(), row);
    const Total length = std::sqrt(Sum(x.size(), [&](int64_t i) { return Total{x[i]} * x[i]; }));
    const Total divisor = std::max<Total>(length, call.attr(0).real());  // Keeps a NaN length.
    for (int64_t i = 0; i < x.size(); ++i) y[i] = static_cast<double>(x[i] / divisor);
  }
}

KEYWAY_KERNELS(kw::Kernel<Norm<false>>("rms_norm"), kw::Kernel<Norm<true>>("layer_norm"),
               kw::Kernel<NormBackward<false>>("rms_norm_backward"),
               kw::Kernel<NormBackward<true>>("layer_norm_backward"),
               kw::Kernel<GroupNorm>("group_norm"), kw::Kernel<L2Norm>("l2_norm"));

}  // namespace
}  // namespace keyway::reference
