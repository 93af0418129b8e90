// What an encoder must choose for each block type, and where its choices go in the block.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <type_traits>

#include "common/blocks/layouts.h"

namespace keyway::blocks {

// How scales are found. docs/formats.md gives the fixed rules.
enum class Rule : uint8_t {
  kPeak,        // The element of largest magnitude takes the lowest level.
  kRange,       // The levels span the elements.
  kMagnitude,   // The largest magnitude takes the highest level.
  kWidePeak,    // As kPeak, with an f32 scale.
  kSigns,       // The scale is the mean magnitude.
  kPowerOfTwo,  // FP4 levels.
  // The rest search for the least error. Each group of elements has a scale of its own.
  kEven,       // Whole levels.
  kOffset,     // Whole levels from zero, less a minimum.
  kNonLinear,  // The levels of blocks::kNonLinear.
  kFloat8,     // FP4 levels, with f8e4m3 scales and none for the block.
};

struct Scheme {
  Rule rule;
  // The range of the levels, and what a code has that its level has not.
  int lowest = 0, highest = 0, bias = 0;
  // The length of a group, and the range of its scale and minimum as multiples of the block's.
  int group = 0, lowest_scale = 0, highest_scale = 0;
};

// The fields of a block, before they are packed. A type uses those that it has.
struct Parts {
  Half d;
  // The minimum, the unit of the groups' minima, or the sum.
  Half m;
  float wide_d;
  int8_t scales[16], minima[16];
  int8_t codes[kLongest];
};

// Packs the kBits bits from `shift` up of each value. A run of kRun bytes takes a value in the
// lowest field of each byte, then in the next field of each, and so on. `to` starts as zeros.
template <int kBits, int kRun, size_t kBytes>
void Stripe(uint8_t (&to)[kBytes], const int8_t* values, int shift = 0) {
  for (size_t run = 0; run < kBytes; run += kRun) {
    for (int field = 0; field < 8; field += kBits, values += kRun) {
      for (int i = 0; i < kRun; ++i)
        to[run + i] |= (values[i] >> shift & ((1 << kBits) - 1)) << field;
    }
  }
}

// Each byte is a fraction whose ternary digits are the codes. Returns the codes that are left.
template <int kDigits, size_t kBytes>
const int8_t* PackTernary(uint8_t (&to)[kBytes], const int8_t* codes) {
  for (size_t i = 0; i < kBytes; ++i) {
    int number = 0;
    for (int k = 0; k < 5; ++k) number = 3 * number + (k < kDigits ? codes[k * kBytes + i] : 0);
    to[i] = static_cast<uint8_t>((256 * number + 242) / 243);
  }
  return codes + kDigits * kBytes;
}

// Eight 6-bit scales and minima.
inline void PackSixBits(uint8_t (&to)[12], const Parts& parts) {
  const int8_t *a = parts.scales, *b = parts.minima;
  for (int j = 0; j < 4; ++j) {
    to[j] = a[j] | a[j + 4] >> 4 << 6;
    to[j + 4] = b[j] | b[j + 4] >> 4 << 6;
    to[j + 8] = (a[j + 4] & 15) | (b[j + 4] & 15) << 4;
  }
}

// Scales of -32 to 31, as their low four bits and high two.
template <int kLowRun, int kHighRun, class Block>
void PackSplitScales(Block& block, const Parts& parts) {
  int8_t biased[2 * sizeof block.lo];
  for (size_t j = 0; j < sizeof biased; ++j) biased[j] = static_cast<int8_t>(parts.scales[j] + 32);
  Stripe<4, kLowRun>(block.lo, biased);
  Stripe<2, kHighRun>(block.hi, biased, 4);
}

template <class Block, class... Others>
concept OneOf = (std::is_same_v<Block, Others> || ...);

template <class Block>
constexpr Scheme SchemeOf() {
  if (OneOf<Block, Q4_0>) return {Rule::kPeak, -8, 7, 8};
  if (OneOf<Block, Q5_0>) return {Rule::kPeak, -16, 15, 16};
  if (OneOf<Block, Q4_1>) return {Rule::kRange, 0, 15};
  if (OneOf<Block, Q5_1>) return {Rule::kRange, 0, 31};
  if (OneOf<Block, Q8_0, Q8_1>) return {Rule::kMagnitude, -127, 127};
  if (OneOf<Block, Q2_0, PQ2_0, TQ2_0, TQ1_0, PTQ1_0>) return {Rule::kMagnitude, -1, 1, 1};
  if (OneOf<Block, Q8_K>) return {Rule::kWidePeak, -127, 127};
  if (OneOf<Block, Q1_0>) return {Rule::kSigns};
  if (OneOf<Block, MXFP4>) return {Rule::kPowerOfTwo};
  if (OneOf<Block, Q2_K>) return {Rule::kOffset, 0, 3, 0, 16, 0, 15};
  if (OneOf<Block, Q3_K>) return {Rule::kEven, -4, 3, 4, 16, -32, 31};
  if (OneOf<Block, Q4_K>) return {Rule::kOffset, 0, 15, 0, 32, 0, 63};
  if (OneOf<Block, Q5_K>) return {Rule::kOffset, 0, 31, 0, 32, 0, 63};
  if (OneOf<Block, Q6_K>) return {Rule::kEven, -32, 31, 32, 16, -128, 127};
  if (OneOf<Block, IQ4_NL>) return {Rule::kNonLinear, -127, 113, 0, 32, 1, 1};
  if (OneOf<Block, IQ4_XS>) return {Rule::kNonLinear, -127, 113, 0, 32, -32, 31};
  return {Rule::kFloat8, -6, 6, 0, 16};
}

template <class Block>
Block Pack(const Parts& parts) {
  Block b{};
  const int8_t* codes = parts.codes;
  if constexpr (!OneOf<Block, Q8_K, MXFP4, NVFP4>) b.d = parts.d;
  if constexpr (OneOf<Block, Q4_1, Q5_1>) b.m = parts.m;
  if constexpr (OneOf<Block, Q8_1>) b.s = parts.m;
  if constexpr (OneOf<Block, Q2_K, Q4_K, Q5_K>) b.dmin = parts.m;

  if constexpr (OneOf<Block, Q4_0, Q4_1, Q5_0, Q5_1, IQ4_NL, IQ4_XS, MXFP4>) {
    Stripe<4, 16>(b.qs, codes);
    if constexpr (OneOf<Block, Q5_0, Q5_1>) Stripe<1, 1>(b.qh, codes, 4);
    if constexpr (OneOf<Block, IQ4_XS>) PackSplitScales<1, 1>(b, parts);
    if constexpr (OneOf<Block, MXFP4>) b.e = parts.scales[0];
  } else if constexpr (OneOf<Block, Q8_0, Q8_1>) {
    std::copy_n(codes, 32, b.qs);
  } else if constexpr (OneOf<Block, Q8_K>) {
    b.d.value = parts.wide_d;
    std::copy_n(codes, 256, b.qs);
    for (int j = 0; j < 16; ++j)
      b.sums[j].value =
          static_cast<int16_t>(std::accumulate(codes + 16 * j, codes + 16 * j + 16, 0));
  } else if constexpr (OneOf<Block, Q2_K>) {
    Stripe<2, 32>(b.qs, codes);
    for (int j = 0; j < 16; ++j) b.sc[j] = parts.scales[j] | parts.minima[j] << 4;
  } else if constexpr (OneOf<Block, Q3_K>) {
    Stripe<2, 32>(b.qs, codes);
    Stripe<1, 32>(b.hm, codes, 2);
    PackSplitScales<8, 4>(b, parts);
  } else if constexpr (OneOf<Block, Q4_K, Q5_K>) {
    Stripe<4, 32>(b.qs, codes);
    if constexpr (OneOf<Block, Q5_K>) Stripe<1, 32>(b.qh, codes, 4);
    PackSixBits(b.sc, parts);
  } else if constexpr (OneOf<Block, Q6_K>) {
    Stripe<4, 64>(b.ql, codes);
    Stripe<2, 32>(b.qh, codes, 4);
    std::copy_n(parts.scales, 16, b.sc);
  } else if constexpr (OneOf<Block, NVFP4>) {
    Stripe<4, 8>(b.qs, codes);
    std::copy_n(parts.scales, 4, b.sc);
  } else if constexpr (OneOf<Block, Q1_0>) {
    Stripe<1, 1>(b.qs, codes);
  } else if constexpr (OneOf<Block, Q2_0, PQ2_0>) {
    Stripe<2, 1>(b.qs, codes);
  } else if constexpr (OneOf<Block, TQ2_0>) {
    Stripe<2, 32>(b.qs, codes);
  } else {
    PackTernary<4>(b.c, PackTernary<5>(b.b, PackTernary<5>(b.a, codes)));
  }
  return b;
}

}  // namespace keyway::blocks
