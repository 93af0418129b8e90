// Encodes runs of blocks, and holds the fixed rules. Their f32 arithmetic is part of the formats.
#include <bit>
#include <cstring>

#include "cpu/blocks/choose.h"
#include "cpu/blocks/codec.h"

namespace keyway::cpu {
namespace {

using blocks::Parts;
using blocks::Rule;
using blocks::Scheme;
using V = Vec<float>;

template <Rule kRule>
void Follow(const Scheme& scheme, const float* x, int length, Parts& parts) {
  const V least = Splat<float>(scheme.lowest + scheme.bias),
          most = Splat<float>(scheme.highest + scheme.bias);
  const auto store = [&](auto code) KEYWAY_INLINE {
    StoreCodes(x, length, parts.codes,
               [&](V v) KEYWAY_INLINE { return hn::Clamp(code(v), least, most); });
  };
  const Extremes extremes(x, length);
  if constexpr (kRule == Rule::kPeak) {
    const V r = Splat(Ratio(1, StoreScale(extremes.peak / scheme.lowest, parts.d)));
    const V offset = Splat(scheme.bias + 0.5F);
    store([&](V v) { return v * r + offset; });
  } else if constexpr (kRule == Rule::kRange) {
    // The sign of a zero is stored, so of two zeros the first must win.
    const auto first = [&](float v) { return v == 0 ? *std::find(x, x + length, v) : v; };
    const float m = StoreScale(first(extremes.low), parts.m), high = first(extremes.high);
    const V r = Splat(Ratio(1, StoreScale((high - m) / scheme.highest, parts.d)));
    store([&](V v) { return (v - Splat(m)) * r + Splat(0.5F); });
  } else if constexpr (kRule == Rule::kMagnitude) {
    const float d = StoreScale(std::abs(extremes.peak) / scheme.highest, parts.d);
    const V r = Splat(Ratio(1, d)), bias = Splat<float>(scheme.bias);
    // Adding a whole half would carry the float just under a half up to one.
    store(
        [&](V v) { return hn::Trunc(v * r + hn::CopySignToAbs(Splat(0x1.FFFFFEp-2F), v)) + bias; });
    // Only q8_1, of 32 elements, keeps the sum.
    StoreScale(d * std::accumulate(parts.codes, parts.codes + 32, 0), parts.m);
  } else if constexpr (kRule == Rule::kWidePeak) {
    // Any nearer to the end of f32, and the peak could decode as an infinity.
    const float r = Ratio(scheme.lowest, std::clamp(extremes.peak, -0x1.FCp127F, 0x1.FCp127F));
    parts.wide_d = Ratio(1, r);
    store([&](V v) { return hn::Round(v * Splat(r)); });
  } else if constexpr (kRule == Rule::kSigns) {
    // In order, since the rounding of the sum can reach the scale.
    float sum = 0;
    for (int i = 0; i < length; ++i) sum += std::abs(x[i]);
    StoreScale(sum / length, parts.d);
    StoreCodes(x, length, parts.codes,
               [](V v) { return hn::IfThenElseZero(v >= Splat(0.0F), Splat(1.0F)); });
  } else {
    const float power = std::floor(std::log2(std::abs(extremes.peak)));
    const auto e = static_cast<uint32_t>(std::clamp(power + 125, 0.0F, 252.0F));
    parts.scales[0] = static_cast<int8_t>(e);
    const V r = Splat(std::bit_cast<float>((254 - e) << 23));
    StoreCodes(x, length, parts.codes, [&](V v) { return Fp4Code(v * r * Splat(2.0F)); });
  }
}

template <class Block>
void Encode(const float* values, int64_t count, std::byte* bytes) {
  static constexpr Scheme kScheme = blocks::SchemeOf<Block>();
  constexpr int kLength = Block::kType.length;
  Parts parts;
  for (; count > 0; --count, values += kLength, bytes += sizeof(Block)) {
    if constexpr (kScheme.group == 0) {
      Follow<kScheme.rule>(kScheme, values, kLength, parts);
    } else {
      SearchBlock(kScheme, values, kLength, parts);
    }
    const auto block = blocks::Pack<Block>(parts);
    std::memcpy(bytes, &block, sizeof block);
  }
}

}  // namespace

Encoder EncoderOf(kw_dtype dtype) {
  Encoder encoder = nullptr;
  blocks::Encodable::Dispatch(dtype, [&]<class Block>() { encoder = Encode<Block>; });
  return encoder;
}

}  // namespace keyway::cpu
