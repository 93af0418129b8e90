// causal_conv1d: along time when there is enough of it, and otherwise many channels at once.
#include <algorithm>

#include "common/registry.h"
#include "cpu/gemm/layers.h"
#include "cpu/recurrent/slab.h"
#include "cpu/reduce/fetch.h"
#include "cpu/reduce/fold.h"
#include "cpu/simd/convert.h"
#include "cpu/simd/interleave.h"
#include "cpu/simd/loop.h"
#include "cpu/simd/math.h"
#include "cpu/simd/merge.h"

namespace keyway::cpu {
namespace {

// Up to this many tokens, as in decoding, go across channels, of which this many are staged at
// once.
constexpr int64_t kFewTokens = 4;
constexpr int64_t kChannels = 128;

// y[t] = bias + the sum over k of w[k] x[t + k], and then silu if asked for.
template <class S, class T = Compute<S>>
KEYWAY_INTERLEAVED HWY_NOINLINE void Filter(const S* x, const T* w, int64_t taps, T bias, bool silu,
                                            S* y, int64_t n) {
  using Four = recurrent::Lanes<T>;
  constexpr int64_t kPair = 2 * kLanes<T>;
  const auto activate = [](Vec<T> v) KEYWAY_INLINE { return v * Sigmoid(v); };
  int64_t t = 0;
  for (; t + Four::kCount <= n; t += Four::kCount) {
    for (int64_t at = t; at < t + Four::kCount; at += 64 / sizeof(S)) {
      FetchAhead(x + at);
      FetchAhead(y + at);
    }
    Four sum = bias;
    for (int64_t k = 0; k < taps; ++k) {
      const S* const at = x + t + k;
      const Four terms(Load(at, FirstOfPair{}), Load(at + kLanes<T>, SecondOfPair{}),
                       Load(at + kPair, FirstOfPair{}),
                       Load(at + kPair + kLanes<T>, SecondOfPair{}));
      sum = MulAdd(terms, w[k], sum);
    }
    if (silu) sum = sum.Map(activate);
    Vec<float> held;
    Store(sum.a, y + t, FirstOfPair{{}, &held});
    Store(sum.b, y + t + kLanes<T>, SecondOfPair{{}, &held});
    Store(sum.c, y + t + kPair, FirstOfPair{{}, &held});
    Store(sum.d, y + t + kPair + kLanes<T>, SecondOfPair{{}, &held});
  }
  Sweep<T>(n - t, [&](int64_t i, auto part) KEYWAY_INLINE {
    Vec<T> sum = Splat(bias);
    for (int64_t k = 0; k < taps; ++k)
      sum = hn::MulAdd(Load(x + t + i + k, part), Splat(w[k]), sum);
    Store(silu ? activate(sum) : sum, y + t + i, part);
  });
}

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
        inputs_(workspace.TakePerWorker<T>((kFewTokens + taps_) * kChannels)),
        weights_(workspace.TakePerWorker<T>(taps_ * kChannels)) {}

  void Run(kw::Call call) const {
    const int64_t tokens = y_.dim(2), channels = y_.dim(1);
    const bool across = tokens <= kFewTokens;
    const int64_t step = across ? kChannels : 1, groups = CeilDiv(channels, step);
    const int64_t count = y_.dim(0) * groups;
    const int64_t grain = Grain(10 + step * tokens * (taps_ + 8.0) / (across ? 16 : 32));
    call.ForRanges(count, reduction::TaskSize(call, count, grain),
                   [&](int64_t begin, int64_t end, int worker) {
                     for (int64_t i = begin, b = begin / groups, c = begin % groups * step; i < end;
                          ++i) {
                       across ? AcrossChannels(b, c, std::min(step, channels - c), worker)
                              : AlongTime(b, c, worker);
                       if ((c += step) >= channels) c = 0, ++b;
                     }
                   });
  }

 private:
  void Activate(T* sums, int64_t count) const {
    if (!silu_) return;
    Sweep<T>(count, [=](int64_t i, auto part) KEYWAY_INLINE {
      const Vec<T> sum = Load(sums + i, part);
      Store(sum * Sigmoid(sum), sums + i, part);
    });
  }

  void AlongTime(int64_t b, int64_t c, int worker) const {
    DispatchComputedIn<T>(x_.dtype(), [&]<class S>() {
      const T* const w = Widened(w_.dtype(), w_.at(c), sizeof(S), weights_[worker], taps_);
      Filter(x_.at<S>(b, c), w, taps_, bias_ ? ToCompute(*bias_.at<S>(c)) : 0, silu_,
             y_.at<S>(b, c), y_.dim(2));
    });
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
    return MergeTree<T, std::plus<>, 4>(terms);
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
