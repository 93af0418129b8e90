// interpolate, as a separable filter. Each input row that is needed is resampled across once, into
// a ring, and each output row is a weighted sum of rows of the ring.
#include <algorithm>
#include <bit>
#include <cmath>

#include "common/registry.h"
#include "cpu/simd/convert.h"
#include "cpu/simd/loop.h"
#include "cpu/simd/vec.h"

namespace keyway::cpu {
namespace {

enum class Mode { kNearest, kBilinear, kBicubic };

constexpr int64_t kWidth = kLanes<float>;

// The taps of one axis, as tables [tap][output]. Sources never decrease along either. A tap whose
// weight is 0 is no tap at all, so it does not make NaN of an infinity.
class Filter {
 public:
  Filter(kw::Call call, int axis, kw::Workspace& workspace)
      : in_(call.input(0).dim(axis)),
        out_(call.output().dim(axis)),
        mode_(call.attr(1).choice<Mode>()),
        corners_(call.attr(2).flag()),
        antialias_(call.attr(3).flag()),
        scale_(corners_ ? Ratio(in_ - 1, out_ - 1) : Ratio(in_, out_)),
        taps_(antialias_ ? static_cast<int64_t>(2 * std::max(scale_, 1.0)) + 1
                         : int64_t{1} << static_cast<int>(mode_)),
        pitch_((out_ + kWidth - 1) / kWidth * kWidth),
        sources_(workspace.Take<int32_t>(taps_ * pitch_)),
        weights_(workspace.Take<float>(taps_ * pitch_)) {}

  int64_t taps() const { return taps_; }
  // The outputs, rounded up to whole vectors. The last one repeats.
  int64_t pitch() const { return pitch_; }
  const int32_t* sources(int64_t tap) const { return sources_ + tap * pitch_; }
  const float* weights(int64_t tap) const { return weights_ + tap * pitch_; }

  void Tabulate() const {
    for (int64_t i = 0; i < pitch_; ++i) {
      const int64_t output = std::min(i, out_ - 1);
      const auto set = [&](int64_t tap, int64_t source, double weight) {
        sources_[tap * pitch_ + i] = static_cast<int32_t>(std::clamp<int64_t>(source, 0, in_ - 1));
        weights_[tap * pitch_ + i] = static_cast<float>(weight);
      };
      if (mode_ == Mode::kNearest) {
        set(0, output * in_ / out_, 1);
      } else if (antialias_) {
        SetTent(static_cast<double>(output), set);
      } else {
        SetPolynomial(static_cast<double>(output), set);
      }
    }
  }

 private:
  static double Ratio(int64_t a, int64_t b) {
    return a > 0 && b > 0 ? static_cast<double>(a) / static_cast<double>(b) : 0;
  }

  template <class Set>
  void SetPolynomial(double output, const Set& set) const {
    const double centre = corners_ ? output * scale_ : (output + 0.5) * scale_ - 0.5;
    const auto left = static_cast<int64_t>(std::floor(centre));
    const double t = centre - std::floor(centre), u = 1 - t;
    if (mode_ == Mode::kBilinear) {
      set(0, left, u);
      set(1, left + 1, t);
    } else {
      set(0, left - 1, -0.75 * t * u * u);
      set(1, left, u * (1 + t - 1.25 * t * t));
      set(2, left + 1, t * (1 + u - 1.25 * u * u));
      set(3, left + 2, -0.75 * u * t * t);
    }
  }

  template <class Set>
  void SetTent(double output, const Set& set) const {
    const double centre = (output + 0.5) * scale_ - 0.5, radius = std::max(scale_, 1.0);
    const int64_t first =
        std::max<int64_t>(static_cast<int64_t>(std::floor(centre - radius)) + 1, 0);
    const auto height = [&](int64_t j) {
      return j < in_ ? std::max(radius - std::fabs(static_cast<double>(j) - centre), 0.0) : 0;
    };
    double total = 0;
    for (int64_t tap = 0; tap < taps_; ++tap) total += height(first + tap);
    for (int64_t tap = 0; tap < taps_; ++tap) set(tap, first + tap, height(first + tap) / total);
  }

  int64_t in_, out_;
  Mode mode_;
  bool corners_, antialias_;
  double scale_;
  int64_t taps_, pitch_;
  int32_t* sources_;
  float* weights_;
};

struct Term {
  const float* row;
  float weight;
};

struct Plan {
  Plan(kw::Call call, kw::Workspace& workspace)
      : down(call, 2, workspace),
        across(call, 3, workspace),
        slots(static_cast<int64_t>(std::bit_ceil<uint64_t>(down.taps()))),
        input(workspace.TakePerWorker<float>(call.input(0).dim(3))),
        ring(workspace.TakePerWorker<float>(slots * across.pitch())),
        terms(workspace.TakePerWorker<Term>(down.taps())) {}

  Filter down, across;
  int64_t slots;
  kw::PerWorker<float> input, ring;
  kw::PerWorker<Term> terms;
};

// Where a vector of outputs draws on few inputs, as when enlarging, shuffles do for gathers.
void ResampleAcross(const Filter filter, const float* x, int64_t width, float* y) {
  const Tag<float> d;
  for (int64_t j = 0; j < filter.pitch(); j += kWidth) {
    const auto sum_taps = [&](auto fetch) KEYWAY_INLINE {
      auto sum = Splat(-0.0F);
      for (int64_t tap = 0; tap < filter.taps(); ++tap) {
        const auto weight = Load(filter.weights(tap) + j);
        const auto v = fetch(Load(filter.sources(tap) + j));
        sum = hn::MulAdd(hn::IfThenZeroElse(weight == hn::Zero(d), v), weight, sum);
      }
      Store(sum, y + j);
    };
    const int32_t first = filter.sources(0)[j];
    if (filter.sources(filter.taps() - 1)[j + kWidth - 1] - first < kWidth) {
      const auto near =
          first + kWidth <= width ? Load(x + first) : Load(x + first, Part{width - first});
      sum_taps([&](Vec<int32_t> sources) {
        return hn::TableLookupLanes(near, hn::IndicesFromVec(d, sources - Splat(first)));
      });
    } else {
      sum_taps([&](Vec<int32_t> sources) { return hn::GatherIndex(d, x, sources); });
    }
  }
}

template <class S>
void SumDown(const Term* terms, int64_t count, std::byte* row, int64_t width) {
  Sweep<float>(width, [=](int64_t j, auto part) KEYWAY_INLINE {
    auto sum = Load(terms[0].row + j) * Splat(terms[0].weight);
    for (int64_t t = 1; t < count; ++t) {
      sum = hn::MulAdd(Load(terms[t].row + j), Splat(terms[t].weight), sum);
    }
    Store(sum, reinterpret_cast<S*>(row) + j, part);
  });
}

// Makes rows [begin, end) of one plane of the output.
void ResamplePlane(kw::Call call, const Plan& plan, int64_t plane, int64_t begin, int64_t end,
                   int worker) {
  const kw::Tensor x = call.input(0), y = call.output();
  const int64_t n = plane / y.dim(1), c = plane % y.dim(1);
  const std::byte* const image = x.at(n * x.dim(0) / y.dim(0), c * x.dim(1) / y.dim(1));
  const auto sum_down =
      Dispatch<float, BF16, F16>(y.dtype(), []<class S>() { return &SumDown<S>; });
  Term* const terms = plan.terms[worker];
  int64_t next = 0;
  for (int64_t i = begin; i < end; ++i) {
    int64_t count = 0;
    for (int64_t tap = 0; tap < plan.down.taps(); ++tap) {
      const int64_t source = plan.down.sources(tap)[i];
      float* const slot = plan.ring[worker] + (source & (plan.slots - 1)) * plan.across.pitch();
      if (source >= next) {
        const float* row = Widened(x.dtype(), image + source * x.stride(2), x.stride(3),
                                   plan.input[worker], x.dim(3));
        ResampleAcross(plan.across, row, x.dim(3), slot);
        next = source + 1;
      }
      if (const float weight = plan.down.weights(tap)[i]; weight != 0)
        terms[count++] = {slot, weight};
    }
    sum_down(terms, count, y.at(n, c, i), y.dim(3));
  }
}

void Interpolate(kw::Call call, const Plan& plan) {
  const kw::Tensor y = call.output();
  plan.down.Tabulate();
  plan.across.Tabulate();
  // A task refills the ring, so it needs enough rows to repay that.
  const int64_t height = y.dim(2);
  const double cost = 20 + 0.2 * static_cast<double>(y.dim(3) * plan.across.taps());
  const int64_t grain = std::max<int64_t>(Grain(cost), 32);
  call.ForRanges(y.numel() / y.dim(3), grain, [&](int64_t begin, int64_t end, int worker) {
    for (int64_t plane = begin / height; plane * height < end; ++plane) {
      ResamplePlane(call, plan, plane, std::max<int64_t>(begin - plane * height, 0),
                    std::min(end - plane * height, height), worker);
    }
  });
}

KEYWAY_KERNELS(kw::Kernel<Interpolate>("interpolate"));

}  // namespace
}  // namespace keyway::cpu
