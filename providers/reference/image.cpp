// Ops on the windows of an image.
#include <algorithm>
#include <cmath>
#include <optional>

#include "common/registry.h"
#include "reference/movement.h"

namespace keyway::reference {
namespace {

// The position in `image` that a position in its patches stands for, unless that is padding. The
// attributes from `first` on are kernel, stride, padding and dilation.
std::optional<Index> PatchSource(kw::Call call, int first, const Array& image, const Index& i) {
  const auto kernel = call.attr(first).ints(), stride = call.attr(first + 1).ints(),
             padding = call.attr(first + 2).ints(), dilation = call.attr(first + 3).ints();
  Index from{i[0]};
  int64_t rest = i[image.rank() - 1];
  for (int a = image.rank() - 3; a >= 0; --a) {
    from[2 + a] = i[1 + a] * stride[a] - padding[a] + rest % kernel[a] * dilation[a];
    if (from[2 + a] < 0 || from[2 + a] >= image.dim(2 + a)) return std::nullopt;
    rest /= kernel[a];
  }
  from[1] = rest;
  return from;
}

void Im2Col(kw::Call call) {
  const Array x = call.input(0), y = call.output();
  ForEachIndex(y.dims(), [&](const Index& i) {
    if (const auto from = PatchSource(call, 0, x, i)) {
      y[i].CopyBits(x[*from]);
    } else {
      y[i] = 0.0;
    }
  });
}

void Col2Im(kw::Call call, const Totals& totals) {
  const Array cols = call.input(0), y = call.output();
  totals.Clear();
  ForEachIndex(cols.dims(), [&](const Index& i) {
    if (const auto to = PatchSource(call, 1, y, i)) totals[*to] += cols[i];
  });
  totals.Store();
}

enum class PoolKind { kMax, kAvg };

// The part of x, padding aside, that one element of pool2d's result comes from.
class Window {
 public:
  Window(kw::Call call, Array x, const Index& pooled) : x_(x), corner_(pooled) {
    const auto kernel = call.attr(1).ints(), stride = call.attr(2).ints(),
               padding = call.attr(3).ints();
    for (int a = 0; a < 2; ++a) {
      const int64_t start = pooled[2 + a] * stride[a] - padding[a];
      corner_[2 + a] = std::max<int64_t>(start, 0);
      dims_[a] = std::min(start + kernel[a], x_.dim(2 + a)) - corner_[2 + a];
      divisor_ *= static_cast<double>(call.attr(4).flag() ? kernel[a] : dims_[a]);
    }
  }

  double divisor() const { return divisor_; }

  template <class Visit>
  void ForEach(Visit visit) const {
    ForEachIndex(dims_, [&](const Index& k) {
      visit(Index{corner_[0], corner_[1], corner_[2] + k[0], corner_[3] + k[1]});
    });
  }

  // The first NaN, or else the first maximum.
  Index Largest() const {
    Index best = corner_;
    ForEach([&](const Index& i) {
      const double value = x_[i], record = x_[best];
      if (!std::isnan(record) && (std::isnan(value) || value > record)) best = i;
    });
    return best;
  }

 private:
  Array x_;
  Index corner_;
  std::array<int64_t, 2> dims_{};
  double divisor_ = 1;
};

void Pool(kw::Call call, Array x, Array y) {
  ForEachIndex(y.dims(), [&](const Index& i) {
    const Window window(call, x, i);
    if (call.attr(0).choice<PoolKind>() == PoolKind::kMax)
      return y[i].CopyBits(x[window.Largest()]);
    double sum = 0;
    window.ForEach([&](const Index& j) { sum += x[j]; });
    y[i] = sum / window.divisor();
  });
}

void Pool2d(kw::Call call) { Pool(call, call.input(0), call.output()); }

void Pool2dNhwc(kw::Call call) {
  const auto channels_first = [](kw_tensor tensor) {
    std::rotate(tensor.dims + 1, tensor.dims + 3, tensor.dims + 4);
    std::rotate(tensor.strides + 1, tensor.strides + 3, tensor.strides + 4);
    return tensor;
  };
  const kw_tensor x = channels_first(*call.input(0).raw()),
                  y = channels_first(*call.output().raw());
  Pool(call, kw::Tensor(&x), kw::Tensor(&y));
}

void Pool2dBackward(kw::Call call, const Totals& totals) {
  const Array x = call.input(0), dy = call.input(1);
  totals.Clear();
  ForEachIndex(dy.dims(), [&](const Index& i) {
    const Window window(call, x, i);
    if (call.attr(0).choice<PoolKind>() == PoolKind::kMax) {
      totals[window.Largest()] += dy[i];
    } else {
      window.ForEach([&](const Index& j) { totals[j] += dy[i] / window.divisor(); });
    }
  });
  totals.Store();
}

enum class Resampling { kNearest, kBilinear, kBicubic };

double Triangle(double distance) { return std::max(1 - std::fabs(distance), 0.0); }

// Keys' cubic convolution filter.
double Cubic(double distance) {
  constexpr double kA = -0.75;
  const double t = std::fabs(distance);
  if (t <= 1) return (kA + 2) * t * t * t - (kA + 3) * t * t + 1;
  return t < 2 ? kA * (t * t * t - 5 * t * t + 8 * t - 4) : 0;
}

// Calls visit(j, weight) for the elements of x along `axis` that make element i of the result. The
// weights are yet to be divided by their sum.
template <class Visit>
void ForEachTap(kw::Call call, int axis, int64_t i, Visit visit) {
  const int64_t in = call.input(0).dim(axis), out = call.output().dim(axis);
  const auto mode = call.attr(1).choice<Resampling>();
  if (mode == Resampling::kNearest) return visit(i * in / out, 1.0);

  const bool corners = call.attr(2).flag(), antialias = call.attr(3).flag();
  const auto real = [](int64_t n) { return static_cast<double>(n); };
  double scale = real(in) / real(out);
  if (corners) scale = out > 1 ? real(in - 1) / real(out - 1) : 0;
  // As in PyTorch, align_corners changes only the scale of an antialiased filter.
  const double centre = corners && !antialias ? real(i) * scale : (real(i) + 0.5) * scale - 0.5;
  const double width = antialias ? std::max(scale, 1.0) : 1;
  for (auto j = static_cast<int64_t>(std::floor(centre - 2 * width)); real(j) < centre + 2 * width;
       ++j) {
    const double distance = (real(j) - centre) / width;
    const double weight = mode == Resampling::kBicubic ? Cubic(distance) : Triangle(distance);
    // Past the border, an antialiased filter is cut off, and the others see the edge repeated.
    const int64_t inside = std::clamp<int64_t>(j, 0, in - 1);
    if (weight != 0 && (j == inside || !antialias)) visit(inside, weight);
  }
}

void Interpolate(kw::Call call) {
  const Array x = call.input(0), y = call.output();
  ForEachIndex(y.dims(), [&](const Index& i) {
    const int64_t n = i[0] * x.dim(0) / y.dim(0), c = i[1] * x.dim(1) / y.dim(1);
    double sum = -0.0, weights = 0;
    ForEachTap(call, 2, i[2], [&](int64_t row, double down) {
      ForEachTap(call, 3, i[3], [&](int64_t column, double across) {
        sum += down * across * x(n, c, row, column);
        weights += down * across;
      });
    });
    y[i] = sum / weights;
  });
}

KEYWAY_KERNELS(kw::Kernel<Im2Col>("im2col"), kw::Kernel<Im2Col>("im2col3d"),
               kw::Kernel<Col2Im>("col2im"), kw::Kernel<Pool2d>("pool2d"),
               kw::Kernel<Pool2dNhwc>("pool2d_nhwc"), kw::Kernel<Pool2dBackward>("pool2d_backward"),
               kw::Kernel<Interpolate>("interpolate"));

}  // namespace
}  // namespace keyway::reference
