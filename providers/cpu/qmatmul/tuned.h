// The block types that have integer products. Each has a format, and says where its fields lie.
#pragma once

#include <algorithm>
#include <cstring>

#include "common/blocks/layouts.h"
#include "cpu/qmatmul/format.h"

namespace keyway::cpu {

// One block in the terms of Format.
struct BlockFields {
  uint8_t codes[blocks::kLongest];
  uint8_t group_scales[16];
  uint8_t group_minimums[8];
  uint16_t scale;
  uint16_t minimum;
};

// Sets bits from kAt up in each code. A run of kRun bytes gives the lowest field of each, then the
// next field of each, and so on.
template <int kWidth, int kRun, int kAt = 0, size_t kBytes>
void ReadStripes(const uint8_t (&bytes)[kBytes], uint8_t* __restrict codes) {
  for (size_t run = 0; run < kBytes; run += kRun) {
#pragma GCC unroll 8
    for (int shift = 0; shift < 8; shift += kWidth, codes += kRun) {
#pragma GCC unroll 1
      for (int i = 0; i < kRun; ++i) {
        const uint8_t field = bytes[run + i] >> shift & ((1 << kWidth) - 1);
        codes[i] = kAt == 0 ? field : codes[i] | field << kAt;
      }
    }
  }
}

// The same for fields that lie in order, with a table that spreads out a byte at a time.
template <int kWidth, int kAt = 0, size_t kBytes>
void ReadFields(const uint8_t (&bytes)[kBytes], uint8_t* __restrict codes) {
  using Word = std::conditional_t<kWidth == 1, uint64_t, uint32_t>;
  static constexpr auto kSpread = [] {
    std::array<Word, 256> spread{};
    for (Word byte = 0; byte < 256; ++byte) {
      for (size_t i = 0; i < sizeof(Word); ++i) {
        spread[byte] |= (byte >> i * kWidth & ((1 << kWidth) - 1)) << (8 * i + kAt);
      }
    }
    return spread;
  }();
#pragma GCC unroll 4
  for (size_t i = 0; i < kBytes; ++i, codes += sizeof(Word)) {
    Word word = 0;
    if (kAt > 0) std::memcpy(&word, codes, sizeof word);
    word |= kSpread[bytes[i]];
    std::memcpy(codes, &word, sizeof word);
  }
}

template <size_t kBytes>
uint8_t* ReadTernary(const uint8_t (&bytes)[kBytes], int digits, uint8_t* __restrict codes) {
  for (uint8_t power = 1; digits > 0; --digits, power *= 3, codes += kBytes) {
#pragma GCC unroll 1
    for (size_t i = 0; i < kBytes; ++i) codes[i] = static_cast<uint8_t>(bytes[i] * power) * 3 >> 8;
  }
  return codes;
}

constexpr Format TableFormat(const int8_t (&values)[16], int bias, bool exponent_scale) {
  Format format{.bits = 4, .bias = bias, .exponent_scale = exponent_scale};
  for (int code = 0; code < 16; ++code) format.table[code] = values[code] + bias;
  return format;
}

// Tuned<Block> has kFormat, and Read(), which fills in every field but the scale.
template <class Block>
struct Tuned;

template <>
struct Tuned<blocks::Q4_0> {
  static constexpr Format kFormat{.bits = 4, .bias = 8};
  static void Read(const auto& block, BlockFields& to) { ReadStripes<4, 16>(block.qs, to.codes); }
};
template <>
struct Tuned<blocks::IQ4_NL> : Tuned<blocks::Q4_0> {
  static constexpr Format kFormat = TableFormat(blocks::kNonLinear, 128, false);
};
template <>
struct Tuned<blocks::MXFP4> : Tuned<blocks::Q4_0> {
  static constexpr Format kFormat = TableFormat(blocks::kDoubledFp4, 12, true);
};

template <>
struct Tuned<blocks::Q5_0> {
  static constexpr Format kFormat{.bits = 5, .bias = 16};
  static void Read(const blocks::Q5_0& block, BlockFields& to) {
    ReadStripes<4, 16>(block.qs, to.codes);
    ReadFields<1, 4>(block.qh, to.codes);
  }
};

template <>
struct Tuned<blocks::Q8_0> {
  static constexpr Format kFormat{.bits = 8, .bias = 128};
  static void Read(const blocks::Q8_0& block, BlockFields& __restrict to) {
    for (int i = 0; i < kChunk; ++i) to.codes[i] = block.qs[i] + 128;
  }
};

template <>
struct Tuned<blocks::Q4_K> {
  static constexpr Format kFormat{.bits = 4, .block = 256, .group_scales = true, .minimums = true};
  static void Read(const auto& block, BlockFields& to) {
    ReadStripes<4, 32>(block.qs, to.codes);
    to.minimum = block.dmin.bits;
    for (int j = 0; j < 4; ++j) {
      to.group_scales[j] = block.sc[j] & 63;
      to.group_minimums[j] = block.sc[j + 4] & 63;
      to.group_scales[j + 4] = (block.sc[j + 8] & 15) | block.sc[j] >> 6 << 4;
      to.group_minimums[j + 4] = block.sc[j + 8] >> 4 | block.sc[j + 4] >> 6 << 4;
    }
  }
};
template <>
struct Tuned<blocks::Q5_K> {
  static constexpr Format kFormat{.bits = 5, .block = 256, .group_scales = true, .minimums = true};
  static void Read(const blocks::Q5_K& block, BlockFields& to) {
    Tuned<blocks::Q4_K>::Read(block, to);
    ReadStripes<1, 32, 4>(block.qh, to.codes);
  }
};
template <>
struct Tuned<blocks::Q6_K> {
  static constexpr Format kFormat{
      .bits = 6, .block = 256, .group = 16, .bias = 32, .group_scales = true};
  static void Read(const blocks::Q6_K& block, BlockFields& to) {
    ReadStripes<4, 64>(block.ql, to.codes);
    ReadStripes<2, 32, 4>(block.qh, to.codes);
    std::memcpy(to.group_scales, block.sc, sizeof block.sc);
  }
};

template <>
struct Tuned<blocks::Q1_0> {
  static constexpr Format kFormat{.bits = 1, .block = 128, .bias = 1, .shift = 1};
  static void Read(const blocks::Q1_0& block, BlockFields& to) {
    ReadFields<1>(block.qs, to.codes);
  }
};

template <class Block>
struct TwoBits {
  static constexpr Format kFormat{.bits = 2, .block = Block::kType.length, .bias = 1};
  static void Read(const Block& block, BlockFields& to) { ReadFields<2>(block.qs, to.codes); }
};
template <>
struct Tuned<blocks::Q2_0> : TwoBits<blocks::Q2_0> {};
template <>
struct Tuned<blocks::PQ2_0> : TwoBits<blocks::PQ2_0> {};
template <>
struct Tuned<blocks::TQ2_0> : TwoBits<blocks::TQ2_0> {
  static void Read(const auto& block, BlockFields& to) { ReadStripes<2, 32>(block.qs, to.codes); }
};

// Digits that lie five to a byte are slow to take apart, so they too get two bits each.
template <class Block>
struct Ternary : TwoBits<Block> {
  static void Read(const Block& block, BlockFields& to) {
    ReadTernary(block.c, 4, ReadTernary(block.b, 5, ReadTernary(block.a, 5, to.codes)));
  }
};
template <>
struct Tuned<blocks::TQ1_0> : Ternary<blocks::TQ1_0> {};
template <>
struct Tuned<blocks::PTQ1_0> : Ternary<blocks::PTQ1_0> {};

using TunedTypes =
    blocks::List<blocks::Q4_0, blocks::Q5_0, blocks::Q8_0, blocks::Q4_K, blocks::Q5_K, blocks::Q6_K,
                 blocks::IQ4_NL, blocks::MXFP4, blocks::Q1_0, blocks::Q2_0, blocks::PQ2_0,
                 blocks::TQ2_0, blocks::TQ1_0, blocks::PTQ1_0>;

template <class Block>
void ReadBlock(const std::byte* from, BlockFields& to) {
  const auto& block = *reinterpret_cast<const Block*>(from);
  Tuned<Block>::Read(block, to);
  if constexpr (Tuned<Block>::kFormat.exponent_scale) {
    to.scale = block.e;
  } else {
    to.scale = block.d.bits;
  }
}

}  // namespace keyway::cpu
