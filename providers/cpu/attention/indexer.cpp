// lightning_indexer: each token's heads meet a tile of keys in one product, and are then summed.
#include <algorithm>

#include "common/registry.h"
#include "cpu/blocks/codec.h"
#include "cpu/gemm/gemm.h"
#include "cpu/simd/convert.h"
#include "cpu/simd/loop.h"
#include "cpu/simd/vec.h"
#include "keyway/cpp/scalar.hpp"

namespace keyway::cpu {
namespace {

constexpr int64_t kKeys = 128;
// How many tokens share one packing of a tile.
constexpr int64_t kTokens = 16;

struct Scratch {
  Scratch(kw::Call call, kw::Workspace& workspace)
      : heads(call.input(0).dim(2)),
        size(call.input(0).dim(3)),
        decoded(
            workspace.TakePerWorker<float>(kw::IsBlock(call.input(1).dtype()) ? kKeys * size : 0)),
        keys(workspace.TakePerWorker<float>(PackedSize<float>(size, kKeys))),
        dots(workspace.TakePerWorker<float>(heads * kKeys)),
        weights(workspace.TakePerWorker<float>(heads)),
        gemm(workspace.TakePerWorker<float>(GemmScratch<float>(heads, kKeys, size))) {}

  int64_t heads, size;
  kw::PerWorker<float> decoded, keys, dots, weights, gemm;
};

// `count` keys as rows: where they lie, or in `buffer` if they are blocks.
Matrix KeyRows(kw::Tensor k, int64_t b, int64_t first, int64_t count, float* buffer) {
  if (!kw::IsBlock(k.dtype())) return MatrixOf(k, b, first);
  const Decoder decode = DecoderOf(k.dtype());
  const int64_t size = k.dim(2), blocks = size / KW_BLOCK_LENGTH(k.dtype());
  for (int64_t s = 0; s < count; ++s) decode(k.at(b, first + s), blocks, buffer + s * size);
  return RowMajor(buffer, size);
}

// sums[s] += sum over h of weights[h] * relu(dots[h, s]).
void AddHeads(const float* dots, const float* weights, int64_t heads, float* sums, int64_t count) {
  Sweep<float>(count, [=](int64_t s, auto part) {
    Vec<float> sum = Splat(0.0F);
    for (int64_t h = 0; h < heads; ++h) {
      const Vec<float> active = AtLeast(Load(dots + h * kKeys + s, part), Splat(0.0F));
      sum = hn::MulAdd(Splat(weights[h]), active, sum);
    }
    Store(sum + Load(sums + s, part), sums + s, part);
  });
}

void LightningIndexer(kw::Call call, const Scratch& scratch) {
  const kw::Tensor q = call.input(0), k = call.input(1), w = call.input(2), mask = call.input(3);
  const kw::Tensor y = call.output();
  const int64_t tokens = y.dim(1), heads = scratch.heads;
  const int64_t runs = hwy::DivCeil(tokens, kTokens), tiles = hwy::DivCeil(y.dim(2), kKeys);
  const auto task = [&](int64_t b, int64_t first_token, int64_t first_key, int worker) {
    const int64_t count = std::min(kKeys, y.dim(2) - first_key);
    const Matrix rows = KeyRows(k, b, first_key, count, scratch.decoded[worker]);
    const Matrix keys = Pack(scratch.size, count, rows.Transposed(), scratch.keys[worker]);
    for (int64_t t = first_token; t < std::min(first_token + kTokens, tokens); ++t) {
      Gemm({.m = heads,
            .n = count,
            .k = scratch.size,
            .a = MatrixOf(q, b, t),
            .b = keys,
            .c = RowMajor(scratch.dots[worker], kKeys)},
           scratch.gemm[worker]);
      float sums[kKeys];
      Widen(mask.dtype(), mask.at(b % mask.dim(0), t, first_key), mask.stride(2), sums, count);
      Widen(w.dtype(), w.at(b, t), w.stride(2), scratch.weights[worker], heads);
      AddHeads(scratch.dots[worker], scratch.weights[worker], heads, sums, count);
      Narrow(sums, y.dtype(), y.at(b, t, first_key), count);
    }
  };
  const double multiply_adds =
      1.0 * std::min(tokens, kTokens) * std::min(y.dim(2), kKeys) * heads * scratch.size;
  call.ForRanges(y.dim(0) * runs * tiles, Grain(200 + multiply_adds / 32),
                 [&](int64_t begin, int64_t end, int worker) {
                   for (int64_t i = begin; i < end; ++i) {
                     task(i / tiles / runs, i / tiles % runs * kTokens, i % tiles * kKeys, worker);
                   }
                 });
}

KEYWAY_KERNELS(kw::Kernel<LightningIndexer>("lightning_indexer"));

}  // namespace
}  // namespace keyway::cpu
