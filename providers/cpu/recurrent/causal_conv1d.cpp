// causal_conv1d: along time when there is enough of it, and otherwise many channels at once.
#include <algorithm>

#include "common/registry.h"
#include "cpu/gemm/layers.h"
#include "cpu/simd/convert.h"
#include "cpu/simd/loop.h"
#include "cpu/simd/math.h"

namespace keyway::cpu {
namespace {

// Up to this many tokens, as in decoding, go across channels.
constexpr int64_t kFewTokens = 4;
// The most outputs that are staged at once.
constexpr int64_t kRun = 512;

template <class T>
class Convolution {
 public:
  Convolution(kw::Call call, kw::Workspace& workspace)
      : x_(call.input(0)),
        w_(call.input(1)),
        bias_(call.input(2)),
        y_(call.output()),
        silu_(call.attr(0).flag()),
        taps_(w_.dim(2)),
        inputs_(
            workspace.TakePerWorker<T>(std::max(kRun + taps_, (kFewTokens + taps_) * kChannels))),
        weights_(workspace.TakePerWorker<T>(taps_ * kChannels)) {}

  void Run(kw::Call call) const {
    const int64_t tokens = y_.dim(2), channels = y_.dim(1);
    const bool across = tokens <= kFewTokens;
    const int64_t step = across ? kChannels : 1, groups = CeilDiv(channels, step);
    const int64_t grain = Grain(20 + step * (tokens + 2.0) * (taps_ + 8) / 16);
    call.ForRanges(y_.dim(0) * groups, grain, [&](int64_t begin, int64_t end, int worker) {
      for (int64_t i = begin, b = begin / groups, c = begin % groups * step; i < end; ++i) {
        across ? AcrossChannels(b, c, std::min(step, channels - c), worker)
               : AlongTime(b, c, worker);
        if ((c += step) >= channels) c = 0, ++b;
      }
    });
  }

 private:
  static constexpr int64_t kChannels = kRun / kFewTokens;

  void Activate(T* sums, int64_t count) const {
    if (!silu_) return;
    Sweep<T>(count, [=](int64_t i, auto part) KEYWAY_INLINE {
      const Vec<T> sum = Load(sums + i, part);
      Store(sum * Sigmoid(sum), sums + i, part);
    });
  }

  void AlongTime(int64_t b, int64_t c, int worker) const {
    const int64_t size = KW_BLOCK_BYTES(x_.dtype()), taps = taps_;
    const T* const w = Widened(w_.dtype(), w_.at(c), size, weights_[worker], taps);
    T widened_bias = 0;
    const T bias = bias_ ? *Widened(bias_.dtype(), bias_.at(c), size, &widened_bias, 1) : 0;
    for (int64_t first = 0; first < y_.dim(2); first += kRun) {
      const int64_t count = std::min(kRun, y_.dim(2) - first);
      const T* const x =
          Widened(x_.dtype(), x_.at(b, c, first), size, inputs_[worker], count + taps - 1);
      alignas(64) T staged[kRun];
      T* const sums = y_.dtype() == kDType<T> ? y_.at<T>(b, c, first) : staged;
      Sweep<T>(count, [=](int64_t t, auto part) KEYWAY_INLINE {
        Vec<T> sum = Splat(bias);
        for (int64_t k = 0; k < taps; ++k)
          sum = hn::MulAdd(Splat(w[k]), Load(x + t + k, part), sum);
        Store(sum, sums + t, part);
      });
      Activate(sums, count);
      if (sums == staged) Narrow(sums, y_.dtype(), y_.at(b, c, first), count);
    }
  }

  // Short rows, one after another, as T.
  static const T* Rows(const Matrix& from, int64_t rows, int64_t cols, T* buffer) {
    const int64_t size = KW_BLOCK_BYTES(from.dtype);
    if (from.row_stride == cols * size)
      return Widened(from.dtype, from.data, size, buffer, rows * cols);
    WidenMatrix(rows, cols, from, buffer, cols);
    return buffer;
  }

  // Filters are short, and nearly always four long.
  static T Dot(const T* a, const T* b, int64_t count) {
    T sum = 0;
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
      sum += (a[i] * b[i] + a[i + 1] * b[i + 1]) + (a[i + 2] * b[i + 2] + a[i + 3] * b[i + 3]);
    }
    for (; i < count; ++i) sum += a[i] * b[i];
    return sum;
  }

  // The same for a vector of neighbouring runs of four, as in decoding one token.
  static Vec<T> DotsOfFour(const T* a, const T* b) {
    const auto terms = [=](int64_t i) { return Load(a + i * kLanes<T>) * Load(b + i * kLanes<T>); };
    const auto add_pairs = [](Vec<T> low, Vec<T> high) {
      return hn::ConcatEven(Tag<T>(), high, low) + hn::ConcatOdd(Tag<T>(), high, low);
    };
    return add_pairs(add_pairs(terms(0), terms(1)), add_pairs(terms(2), terms(3)));
  }

  void AcrossChannels(int64_t b, int64_t first, int64_t count, int worker) const {
    const int64_t taps = taps_, width = x_.dim(2);
    const T* const x = Rows(MatrixOf(x_, b, first), count, width, inputs_[worker]);
    const T* const w =
        Rows({w_.at(first), w_.dtype(), w_.stride(0), w_.stride(2)}, count, taps, weights_[worker]);
    alignas(64) T biases[kChannels] = {}, sums[kChannels];
    if (bias_) Widen(bias_.dtype(), bias_.at(first), biases, count);
    for (int64_t t = 0; t < y_.dim(2); ++t) {
      int64_t c = 0;
      for (; taps == 4 && width == 4 && c + kLanes<T> <= count; c += kLanes<T>) {
        Store(Load(biases + c) + DotsOfFour(w + 4 * c, x + 4 * c), sums + c);
      }
      for (; c < count; ++c) sums[c] = biases[c] + Dot(w + c * taps, x + c * width + t, taps);
      Activate(sums, count);
      Narrow(sums, y_.dtype(), y_.at(b, first, t), y_.stride(1), count);
    }
  }

  kw::Tensor x_, w_, bias_, y_;
  bool silu_;
  int64_t taps_;
  kw::PerWorker<T> inputs_, weights_;
};

template <class T>
void CausalConv1d(kw::Call call, const Convolution<T>& convolution) {
  convolution.Run(call);
}

KEYWAY_KERNELS(kw::Kernel<CausalConv1d<float>>("causal_conv1d"),
               kw::Kernel<CausalConv1d<double>>("causal_conv1d_f64"));

}  // namespace
}  // namespace keyway::cpu
