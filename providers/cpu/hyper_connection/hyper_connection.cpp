// Hyper-connections: hc_comb with a token in each lane, and the two weighted sums of streams.
#include <algorithm>

#include "common/registry.h"
#include "cpu/gemm/layers.h"
#include "cpu/simd/convert.h"
#include "cpu/simd/loop.h"
#include "cpu/simd/math.h"

namespace keyway::cpu {
namespace {

constexpr int kStreams = 4;
constexpr int kEntries = kStreams * kStreams;
// A row of mixes begins with the weights of hc_pre and hc_post.
constexpr int kFirstMix = 2 * kStreams;

// c[src, dst] for a vector of tokens, and the steps between its entries.
using Mixing = Vec<float>[kEntries];
constexpr int kOverSrc = kStreams, kOverDst = 1;

template <int kStep>
HWY_INLINE void Normalize(Mixing& c, Vec<float> eps) {
#pragma GCC unroll 4
  for (int line = 0; line < kStreams; ++line) {
    Vec<float>* const v = c + line * (kOverSrc + kOverDst - kStep);
    const Vec<float> factor =
        Splat(1.0F) / ((v[0] + v[kStep]) + (v[2 * kStep] + v[3 * kStep]) + eps);
#pragma GCC unroll 4
    for (int i = 0; i < kStreams; ++i) v[i * kStep] *= factor;
  }
}

constexpr int64_t kTokens = kLanes<float>;

// The entries of `count` tokens from `t` on, which begin at `first` in each row of the tensor.
void LoadTokens(kw::Tensor rows, int64_t t, int64_t first, int64_t count, Mixing& c) {
  float by_entry[kEntries * kTokens] = {};
  WidenMatrix(kEntries, count, MatrixOf(rows, t, first).Transposed(), by_entry, kTokens);
  for (int i = 0; i < kEntries; ++i) c[i] = Load(by_entry + i * kTokens);
}

void StoreEntries(const Mixing& c, float* by_entry) {
  for (int i = 0; i < kEntries; ++i) Store(c[i], by_entry + i * kTokens);
}

// Calls visit(c, t, count, worker) with the softmax of each vector of tokens, and writes what it
// leaves in c to the output.
template <class Visit>
void MapSoftmaxOfMixes(kw::Call call, Visit visit) {
  const kw::Tensor mixes = call.input(0), y = call.output();
  float scale, base[kEntries];
  Widen(mixes.dtype(), call.input(1).at(2), &scale, 1);
  Widen(mixes.dtype(), call.input(2).at(kFirstMix), base, kEntries);
  const int64_t grain = kTokens * Grain(200 + 50.0 * call.attr(1).integer());
  call.ForRanges(y.dim(0), grain, [&](int64_t begin, int64_t end, int worker) {
    for (int64_t t = begin; t < end; t += kTokens) {
      const int64_t count = std::min(kTokens, end - t);
      Mixing c;
      LoadTokens(mixes, t, kFirstMix, count, c);
      for (int i = 0; i < kEntries; ++i) c[i] = hn::MulAdd(c[i], Splat(scale), Splat(base[i]));
      for (Vec<float>* row = c; row < c + kEntries; row += kStreams) {
        const Vec<float> largest = hn::Max(hn::Max(row[0], row[1]), hn::Max(row[2], row[3]));
        for (int dst = 0; dst < kStreams; ++dst) row[dst] = Exp(row[dst] - largest);
      }
      Normalize<kOverDst>(c, Splat(0.0F));
      visit(c, t, count, worker);
      float by_entry[kEntries * kTokens], by_token[kTokens * kEntries];
      StoreEntries(c, by_entry);
      WidenMatrix(count, kEntries, RowMajor(by_entry, kTokens).Transposed(), by_token, kEntries);
      Narrow(by_token, y.dtype(), y.at(t), count * kEntries);
    }
  });
}

// Calls passed() at the start, and after each normalization.
template <class Passed>
HWY_INLINE void Sinkhorn(kw::Call call, Mixing& c, Passed passed) {
  const Vec<float> eps = Splat<float>(call.attr(0).real());
  const int64_t rounds = call.attr(1).integer();
  passed();
  for (Vec<float>& entry : c) entry += eps;
  for (int64_t round = 0; round < rounds; ++round) {
    if (round > 0) {
      Normalize<kOverDst>(c, eps);
      passed();
    }
    Normalize<kOverSrc>(c, eps);
    passed();
  }
}

void HcComb(kw::Call call) {
  MapSoftmaxOfMixes(call, [&](Mixing& c, int64_t, int64_t, int) { Sinkhorn(call, c, [] {}); });
}

// For each worker, the softmax and the result of every normalization.
struct SinkhornStates {
  static constexpr int64_t kSize = kEntries * kTokens;

  SinkhornStates(kw::Call call, kw::Workspace& workspace)
      : states(workspace.TakePerWorker<float>(2 * call.attr(1).integer() * kSize)) {}

  kw::PerWorker<float> states;
};

// From the gradient of log(c) to that of the logarithms before the normalization that gave c.
template <int kStep>
void Unnormalize(Mixing& gradient, const float* c) {
  for (int line = 0; line < kStreams; ++line) {
    const int first = line * (kOverSrc + kOverDst - kStep);
    Vec<float>* const g = gradient + first;
    const Vec<float> sum = (g[0] + g[kStep]) + (g[2 * kStep] + g[3 * kStep]);
    for (int i = 0; i < kStreams; ++i)
      g[i * kStep] -= Load(c + (first + i * kStep) * kTokens) * sum;
  }
}

void HcCombBackward(kw::Call call, const SinkhornStates& kept) {
  constexpr int64_t kSize = SinkhornStates::kSize;
  const kw::Tensor dc = call.input(3);
  const auto eps = static_cast<float>(call.attr(0).real());
  MapSoftmaxOfMixes(call, [&](Mixing& c, int64_t t, int64_t count, int worker) {
    float* const states = kept.states[worker];
    int64_t state = 0;
    Sinkhorn(call, c, [&] { StoreEntries(c, states + kSize * state++); });
    Mixing weights;
    LoadTokens(dc, t, 0, count, weights);
    for (int i = 0; i < kEntries; ++i) c[i] *= weights[i];
    while (--state > 0) {
      (state % 2 == 1 ? Unnormalize<kOverSrc> : Unnormalize<kOverDst>)(c, states + kSize * state);
    }
    for (int i = 0; i < kEntries && eps > 0; ++i) {
      const Vec<float> p = Load(states + i * kTokens);
      c[i] *= p / (p + Splat(eps));
    }
    Unnormalize<kOverDst>(c, states);
  });
}

// A piece of each of a token's streams, widened once for all the sums that use it.
class Streams {
 public:
  static constexpr int64_t kPiece = 512;

  // The second input is [T, n, ...] in both ops. hc_post has one stream more: x.
  Streams(kw::Call call, kw::Workspace& workspace)
      : most_(call.input(1).dim(1) + 1),
        rows_(workspace.TakePerWorker<const float*>(most_)),
        weights_(workspace.TakePerWorker<float>(most_)),
        widened_(workspace.TakePerWorker<float>(most_ * kPiece)) {}

  float* weights(int worker) const { return weights_[worker]; }

  void Take(int64_t stream, kw_dtype dtype, const void* from, int64_t count, int worker) const {
    rows_[worker][stream] =
        Widened(dtype, from, KW_BLOCK_BYTES(dtype), widened_[worker] + stream * kPiece, count);
  }

  // Of the first `streams`, by their weights.
  void Sum(int64_t streams, kw_dtype dtype, void* to, int64_t count, int worker) const {
    const float* const* const rows = rows_[worker];
    const float* const weights = weights_[worker];
    Dispatch<float, BF16, F16>(dtype, [=]<class S>() {
      Sweep<S>(count, [=](int64_t d, auto part) KEYWAY_INLINE {
        Vec<float> sum = Splat(0.0F);
        for (int64_t i = 0; i < streams; ++i) {
          sum = hn::MulAdd(Splat(weights[i]), Load(rows[i] + d, part), sum);
        }
        Store(sum, static_cast<S*>(to) + d, part);
      });
    });
  }

  // Calls visit(t, first, count, worker) for each piece of each token of the output.
  template <class Visit>
  void ForEachPiece(kw::Call call, Visit visit) const {
    const kw::Tensor y = call.output();
    const int64_t size = y.dim(-1), pieces = CeilDiv(size, kPiece);
    const int64_t grain = Grain(30 + 0.3 * most_ * std::min(size, kPiece));
    call.ForRanges(y.dim(0) * pieces, grain, [&](int64_t begin, int64_t end, int worker) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t first = i % pieces * kPiece;
        visit(i / pieces, first, std::min(kPiece, size - first), worker);
      }
    });
  }

 private:
  int64_t most_;
  kw::PerWorker<const float*> rows_;
  kw::PerWorker<float> weights_, widened_;
};

void HcPre(kw::Call call, const Streams& streams) {
  const kw::Tensor x = call.input(0), w = call.input(1), y = call.output();
  const int64_t n = x.dim(1);
  streams.ForEachPiece(call, [&](int64_t t, int64_t first, int64_t count, int worker) {
    for (int64_t i = 0; i < n; ++i) streams.Take(i, x.dtype(), x.at(t, i, first), count, worker);
    Widen(w.dtype(), w.at(t), streams.weights(worker), n);
    streams.Sum(n, y.dtype(), y.at(t, first), count, worker);
  });
}

void HcPost(kw::Call call, const Streams& streams) {
  const kw::Tensor x = call.input(0), res = call.input(1), post = call.input(2), c = call.input(3);
  const kw::Tensor y = call.output();
  const int64_t n = res.dim(1);
  streams.ForEachPiece(call, [&](int64_t t, int64_t first, int64_t count, int worker) {
    for (int64_t i = 0; i < n; ++i) streams.Take(i, x.dtype(), res.at(t, i, first), count, worker);
    streams.Take(n, x.dtype(), x.at(t, first), count, worker);
    for (int64_t dst = 0; dst < n; ++dst) {
      Widen(c.dtype(), c.at(t, 0, dst), c.stride(1), streams.weights(worker), n);
      Widen(post.dtype(), post.at(t, dst), streams.weights(worker) + n, 1);
      streams.Sum(n + 1, y.dtype(), y.at(t, dst, first), count, worker);
    }
  });
}

KEYWAY_KERNELS(kw::Kernel<HcComb>("hc_comb"), kw::Kernel<HcCombBackward>("hc_comb_backward"),
               kw::Kernel<HcPre>("hc_pre"), kw::Kernel<HcPost>("hc_post"));

}  // namespace
}  // namespace keyway::cpu
