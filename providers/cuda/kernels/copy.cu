// Kernels that move or choose elements.
#include "cuda/kernels/map.cuh"
#include "cuda/primitives.h"
#include "keyway/cpp/scalar.hpp"

namespace keyway::cuda {

void Fill(kw::Call call, const View& to, Pattern pattern) {
  Walk<2> walk = WalkOver(to, to);
  std::byte* const y = to.data;
  const int word = walk.ByWords(to.item_size(), Addresses(y));
  ForEach(call, walk.count(),
          [=] __device__(int64_t i) { StoreWord(word, y + walk[i][0], pattern); });
}

void CopyAlong(kw::Call call, Walk<2> walk, std::byte* to, const std::byte* from, int64_t size) {
  const int word = walk.ByWords(size, Addresses(to, from));
  ForEach(call, walk.count(), [=] __device__(int64_t i) {
    const auto at = walk[i];
    MoveWord(word, to + at[0], from + at[1]);
  });
}

void Copy(kw::Call call, const View& to, const View& from) {
  View items = to;
  if (to.rank > 0) items.dims[to.rank - 1] /= KW_BLOCK_LENGTH(to.dtype);
  CopyAlong(call, WalkOver(items, from), to.data, from.data, to.item_size());
}

namespace {

// y = cond ? a : b. An `a` with no data stands for the constant.
void Select(kw::Call call, const View& y, const View& cond, const View& a, const View& b,
            Pattern constant) {
  const auto walk = WalkOver(y, cond, a, b);
  const int size = static_cast<int>(y.item_size());
  std::byte *const to = y.data, *const flags = cond.data, *const yes = a.data, *const no = b.data;
  ForEach(call, walk.count(), [=] __device__(int64_t i) {
    const auto at = walk[i];
    const uint4 chosen = yes != nullptr ? LoadWord(size, yes + at[2]) : constant;
    const uint4 other = LoadWord(size, no + at[3]);
    StoreWord(size, to + at[0], As<uint8_t>(flags + at[1]) != 0 ? chosen : other);
  });
}

struct Choice {
  __device__ Tile operator()(const Tile& cond, const Tile& first, const Tile& second) const {
    return Map([](float holds, float a, float b) { return holds != 0 ? a : b; }, cond, first,
               second);
  }
};

void Where(kw::Call call) {
  const View y = call.output(), cond = call.input(0), a = call.input(1), b = call.input(2);
  IsTiled(y.dtype) ? MapOver<1>(call, Choice{}, y, cond, a, b) : Select(call, y, cond, a, b, {});
}

struct Masking {
  __device__ Tile operator()(const Tile& mask, const Tile& tile) const {
    return Map([&](float holds, float x) { return holds != 0 ? value : x; }, mask, tile);
  }

  float value;
};

void MaskedFill(kw::Call call) {
  const View y = call.output(), x = call.input(0), mask = call.input(1);
  const Pattern value = PatternOf(call.attr(0), y.dtype);
  if (!IsTiled(y.dtype)) return Select(call, y, mask, {}, x, value);
  MapOver<1>(call, Masking{static_cast<float>(kw::Load(y.dtype, &value))}, y, mask, x);
}

// Keeps the elements whose column - row is from `lowest` to `highest`.
void Band(kw::Call call, int64_t lowest, int64_t highest) {
  const View x = call.input(0), y = call.output();
  Strides diagonal = Along(x.rank - 1);
  diagonal[x.rank - 2] = -1;
  const Walk<3> walk(y.shape(), {y.strides, x.strides, diagonal});
  const int size = static_cast<int>(y.item_size());
  std::byte *const to = y.data, *const from = x.data;
  ForEach(call, walk.count(), [=] __device__(int64_t i) {
    const auto at = walk[i];
    const bool kept = at[2] >= lowest && at[2] <= highest;
    StoreWord(size, to + at[0], kept ? LoadWord(size, from + at[1]) : uint4{});
  });
}

void Triu(kw::Call call) { Band(call, call.attr(0).integer(), INT64_MAX); }
void Tril(kw::Call call) { Band(call, INT64_MIN, call.attr(0).integer()); }

KEYWAY_KERNELS(Kernel<Where>("where"), Kernel<MaskedFill>("masked_fill"), Kernel<Triu>("triu"),
               Kernel<Tril>("tril"));

}  // namespace
}  // namespace keyway::cuda
