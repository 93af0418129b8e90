// Mamba-2's scan, a chunk of tokens at a time. With w[t, s] the decay from token s to token t:
//
//   y = (c b^T * w) (dt x) + w[t, start] c h        h = w[end, start] h + b^T (w[end, s] dt x)
//
// So the state is read and written once a chunk, and nearly all the work is four matrix products.
#include <algorithm>
#include <limits>

#include "common/registry.h"
#include "cpu/gemm/layers.h"
#include "cpu/simd/convert.h"
#include "cpu/simd/loop.h"
#include "cpu/simd/math.h"
#include "cpu/simd/prefetch.h"
#include "cpu/simd/run.h"

namespace keyway::cpu {
namespace {

// The work within a chunk grows with its length, and past this outweighs what is saved.
constexpr int64_t kLongestChunk = 32;

template <class T>
struct ChunkScratch {
  ChunkScratch(kw::Call call, kw::Workspace& workspace)
      : channels(call.input(0).dim(3)),
        keys(call.input(3).dim(3)),
        state(workspace.TakePerWorker<T>(keys * channels)),
        x(workspace.TakePerWorker<T>(kLongestChunk * channels)),
        y(workspace.TakePerWorker<T>(kLongestChunk * channels)),
        b(workspace.TakePerWorker<T>(kLongestChunk * keys)),
        c(workspace.TakePerWorker<T>(kLongestChunk * keys)),
        gemm(workspace.TakePerWorker<T>(GemmScratch<T>(std::max(keys, kLongestChunk),
                                                       std::max(channels, kLongestChunk),
                                                       std::max(keys, kLongestChunk)))) {}

  int64_t channels, keys;
  // The state is [N, P].
  kw::PerWorker<T> state, x, y, b, c, gemm;
};

// One head of one sequence.
template <class T>
class Head {
 public:
  Head(kw::Call call, const ChunkScratch<T>& scratch, int64_t batch, int64_t head, int worker)
      : call_(call), scratch_(scratch), batch_(batch), head_(head), worker_(worker) {}

  void Run(int64_t chunk) const {
    const int64_t tokens = call_.output().dim(1), keys = scratch_.keys,
                  channels = scratch_.channels;
    T* const state = scratch_.state[worker_];
    std::fill_n(state, keys * channels, 0);
    for (int64_t t = 0; t < tokens; t += chunk) {
      const int64_t count = std::min(chunk, tokens - t);
      if (Chunk(t, count)) continue;
      for (int64_t i = 0; i < count; ++i) Chunk(t + i, 1);
    }
    NarrowMatrix(keys, channels, state, channels,
                 MatrixOf(call_.output(1), batch_, head_).Transposed());
  }

 private:
  // The rows of a [B, L, H, ...] tensor from token t on.
  Matrix From(kw::Tensor tensor, int64_t t) const {
    return {tensor.at(batch_, t, head_), tensor.dtype(), tensor.stride(1), tensor.stride(3)};
  }

  void PrefetchToken(int64_t t) const {
    if (t >= call_.output().dim(1)) return;
    for (const kw::Tensor tensor :
         {call_.input(0), call_.input(3), call_.input(4), call_.output()}) {
      Prefetch(tensor.at(batch_, t, head_), tensor.dim(3) * KW_BLOCK_BYTES(tensor.dtype()));
    }
  }

  // Declines several tokens if one's input is not finite, since the zeros that hide it from earlier
  // tokens would not.
  bool Chunk(int64_t first, int64_t count) const {
    const int64_t keys = scratch_.keys, channels = scratch_.channels;
    T *const state = scratch_.state[worker_], *const gemm = scratch_.gemm[worker_];
    T *const x = scratch_.x[worker_], *const y = scratch_.y[worker_];
    const kw::Tensor dt = call_.input(1), a = call_.input(2);

    T steps[kLongestChunk], decays[kLongestChunk], rate;
    Widen(dt.dtype(), dt.at(batch_, first, head_), dt.stride(1), steps, count);
    Widen(a.dtype(), a.at(head_), &rate, 1);
    Sweep<T>(count, [&](int64_t t, auto part) {
      Store(Exp(Load(steps + t, part) * Splat(rate)), decays + t, part);
    });
    WidenMatrix(count, channels, From(call_.input(0), first), x, channels);
    for (int64_t t = 0; t < count; ++t) ScaleRun(x + t * channels, steps[t], channels);
    if (count > 1 && !AllFinite(x, count * channels)) return false;
    WidenMatrix(count, keys, From(call_.input(3), first), scratch_.b[worker_], keys);
    WidenMatrix(count, keys, From(call_.input(4), first), scratch_.c[worker_], keys);
    const Matrix b = RowMajor(scratch_.b[worker_], keys), c = RowMajor(scratch_.c[worker_], keys);

    alignas(64) T mix[kLongestChunk * kLongestChunk];
    const Matrix mixes = RowMajor(mix, kLongestChunk), xs = RowMajor(x, channels);
    const Matrix ys = RowMajor(y, channels), h = RowMajor(state, channels);
    Gemm({.m = count, .n = count, .k = keys, .a = c, .b = b.Transposed(), .c = mixes}, gemm);
    Gemm({.m = count, .n = channels, .k = keys, .a = c, .b = h, .c = ys}, gemm);

    // Each row of w is the one before times a decay. Unlike differences of a running sum of
    // exponents, that loses nothing to cancellation. Weights too small to matter are dropped before
    // they make subnormal products, which are slow.
    constexpr T kNegligible = std::numeric_limits<T>::min() * T{0x1p40};
    alignas(64) T w[kLongestChunk] = {};
    T from_start = 1;
    for (int64_t t = 0; t < count; ++t) {
      for (int64_t s = 0; s < kLongestChunk; s += kLanes<T>) {
        const Vec<T> age = Splat<T>(t) - hn::Iota(Tag<T>(), s), zero = Splat<T>(0);
        Vec<T> weight = hn::IfThenElse(age > zero, Load(w + s) * Splat(decays[t]), Splat<T>(1));
        weight = hn::IfThenZeroElse(weight < Splat(kNegligible), weight);
        Store(weight, w + s);
        T* const row = mix + t * kLongestChunk + s;
        Store(hn::IfThenElseZero(age >= zero, Load(row) * weight), row);
      }
      from_start *= decays[t];
      if (from_start < kNegligible) from_start = 0;
      ScaleRun(y + t * channels, from_start, channels);
      PrefetchToken(first + count + t);
    }
    Gemm({.m = count, .n = channels, .k = count, .a = mixes, .b = xs, .c = ys, .accumulate = true},
         gemm);
    NarrowMatrix(count, channels, y, channels, From(call_.output(), first));

    for (int64_t s = 0; s < count; ++s) ScaleRun(x + s * channels, w[s], channels);
    ScaleRun(state, from_start, keys * channels);
    Gemm({.m = keys,
          .n = channels,
          .k = count,
          .a = b.Transposed(),
          .b = xs,
          .c = h,
          .accumulate = true},
         gemm);
    return true;
  }

  kw::Call call_;
  const ChunkScratch<T>& scratch_;
  int64_t batch_, head_;
  int worker_;
};

template <class T>
void SsdChunkScan(kw::Call call, const ChunkScratch<T>& scratch) {
  const kw::Tensor x = call.input(0);
  const int64_t chunk = std::min(call.attr(0).integer(), kLongestChunk), heads = x.dim(2);
  const int64_t grain = Grain(500 + (x.dim(1) + 8.0) * scratch.keys * scratch.channels / 12);
  call.ForRanges(x.dim(0) * heads, grain, [&](int64_t begin, int64_t end, int worker) {
    for (int64_t i = begin; i < end; ++i)
      Head<T>(call, scratch, i / heads, i % heads, worker).Run(chunk);
  });
}

KEYWAY_KERNELS(kw::Kernel<SsdChunkScan<float>>("ssd_chunk_scan"),
               kw::Kernel<SsdChunkScan<double>>("ssd_chunk_scan_f64"));

}  // namespace
}  // namespace keyway::cpu
