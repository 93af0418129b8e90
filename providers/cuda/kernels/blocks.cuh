// Reads the block types sixteen weights at a time. docs/formats.md says what their fields mean.
#pragma once

#include "common/blocks/layouts.h"
#include "cuda/kernels/tile.cuh"

namespace keyway::cuda {

// Eight bytes, as two words.
struct Bytes {
  __device__ Bytes operator&(uint8_t mask) const {
    return {low & mask * 0x01010101U, high & mask * 0x01010101U};
  }
  __device__ Bytes operator|(Bytes other) const { return {low | other.low, high | other.high}; }
  __device__ Bytes operator^(uint8_t mask) const {
    return {low ^ mask * 0x01010101U, high ^ mask * 0x01010101U};
  }
  // These two move bits between neighbours too, so a mask follows or precedes them.
  __device__ Bytes operator>>(int bits) const { return {low >> bits, high >> bits}; }
  __device__ Bytes operator<<(int bits) const { return {low << bits, high << bits}; }

  uint32_t low, high;
};

// Eight consecutive weights. Each is scale * (code - the type's kZero) - minimum.
struct Octet {
  Bytes codes;
  float scale, minimum;
};

// code - kZero, by writing the code into the last bits of 2^23. A conversion is four times as slow.
template <int kZero>
__device__ float Centered(Bytes codes, int i) {
  const uint32_t bits = __byte_perm(i < 4 ? codes.low : codes.high, 0x4B000000, 0x7650 + i % 4);
  return __uint_as_float(bits) - (0x1p23F + kZero);
}

// A block that lies a multiple of its own size past an address aligned to 16.
template <class Block>
struct Fields {
  // Offsets of 32 bits halve the arithmetic on addresses.
  template <class T>
  __device__ T Get(uint32_t from, int at) const {
    return __ldg(&As<T>(base + from + at));
  }
  __device__ float Half(int at) const { return FromF16(Get<uint16_t>(offset, at)); }
  __device__ int Byte(int at) const { return Get<uint8_t>(offset, at); }

  // `at` is a multiple of 4, or else the block's size is not.
  __device__ Bytes Eight(int at) const {
    const uint32_t first = offset + at;
    if constexpr (sizeof(Block) % 8 == 0) {
      const uint2 words = Get<uint2>(first, 0);
      return {words.x, words.y};
    } else if constexpr (sizeof(Block) % 4 == 0) {
      return {Get<uint32_t>(first, 0), Get<uint32_t>(first, 4)};
    } else {
      // Half of these blocks start between two words. The last read stops where the bytes do.
      const uint32_t a = Get<uint32_t>(first & ~3U, 0), b = Get<uint32_t>(first & ~3U, 4);
      const uint32_t c = Get<uint16_t>(first, 6);
      return {__funnelshift_r(a, b, 8 * first), __funnelshift_r(b, c, 8 * first)};
    }
  }

  // Aligned to 16.
  const std::byte* base;
  uint32_t offset;
};

// A block has one unit for each 16 weights, which is two octets that share bytes. Position(unit) is
// where in the block the first lies, and the second is kApart further on.
using Unit = std::array<Octet, 2>;

template <class Block>
struct Format;

// Bit i of a byte, as 16 in byte i.
__device__ inline Bytes FifthBits(uint32_t bits) {
  const auto spread = [](uint32_t four) { return (four * 0x02040810U) & 0x10101010U; };
  return {spread(bits & 15), spread(bits >> 4)};
}

// The types with 32 codes of four bits, perhaps a fifth, and perhaps an offset.
template <class Block, int kCenter, bool kFifth>
struct NibbleFormat {
  static constexpr int kZero = kCenter, kApart = 16;
  static constexpr bool kHasMinimum = kCenter == 0;
  __device__ static int Position(int unit) { return 8 * unit; }
  __device__ static Unit Read(Fields<Block> block, int unit) {
    constexpr int kCodes = sizeof(Block) - 16;
    const Bytes both = block.Eight(kCodes + 8 * unit);
    Bytes first = both & 15, second = both >> 4 & 15;
    if constexpr (kFifth) {
      first = first | FifthBits(block.Byte(kCodes - 4 + unit));
      second = second | FifthBits(block.Byte(kCodes - 2 + unit));
    }
    const float scale = block.Half(0), minimum = kHasMinimum ? -block.Half(2) : 0;
    return {{{first, scale, minimum}, {second, scale, minimum}}};
  }
};

template <>
struct Format<blocks::Q4_0> : NibbleFormat<blocks::Q4_0, 8, false> {};
template <>
struct Format<blocks::Q4_1> : NibbleFormat<blocks::Q4_1, 0, false> {};
template <>
struct Format<blocks::Q5_0> : NibbleFormat<blocks::Q5_0, 16, true> {};
template <>
struct Format<blocks::Q5_1> : NibbleFormat<blocks::Q5_1, 0, true> {};

template <>
struct Format<blocks::Q8_0> {
  static constexpr int kZero = 128, kApart = 8;
  static constexpr bool kHasMinimum = false;
  __device__ static int Position(int unit) { return 16 * unit; }
  __device__ static Unit Read(Fields<blocks::Q8_0> block, int unit) {
    const float scale = block.Half(0);
    return {
        {{block.Eight(2 + 16 * unit) ^ 128, scale}, {block.Eight(10 + 16 * unit) ^ 128, scale}}};
  }
};

// q2_K and q3_K, whose 32 bytes hold four runs of 32 codes.
struct CrumbFormat {
  static constexpr int kApart = 32;
  __device__ static int Position(int unit) { return unit / 4 * 64 + unit % 4 * 8; }
  __device__ static int CodesAt(int unit) { return unit / 8 * 32 + unit % 4 * 8; }
  __device__ static Bytes Codes(Bytes bytes, int position) {
    return bytes >> position / 32 % 4 * 2 & 3;
  }
};

template <>
struct Format<blocks::Q2_K> : CrumbFormat {
  static constexpr int kZero = 0;
  static constexpr bool kHasMinimum = true;
  __device__ static Unit Read(Fields<blocks::Q2_K> block, int unit) {
    const Bytes bytes = block.Eight(16 + CodesAt(unit));
    const auto octet = [&](int position) {
      const int both = block.Byte(position / 16);
      return Octet{Codes(bytes, position), block.Half(80) * (both & 15),
                   block.Half(82) * (both >> 4)};
    };
    return {octet(Position(unit)), octet(Position(unit) + kApart)};
  }
};

template <>
struct Format<blocks::Q3_K> : CrumbFormat {
  static constexpr int kZero = 4;
  static constexpr bool kHasMinimum = false;
  __device__ static Unit Read(Fields<blocks::Q3_K> block, int unit) {
    const Bytes bytes = block.Eight(32 + CodesAt(unit)), thirds = block.Eight(unit % 4 * 8);
    const auto octet = [&](int position) {
      const int j = position / 16, low = block.Byte(96 + j % 8) >> j / 8 * 4 & 15;
      const int scale = low + 16 * (block.Byte(104 + j % 4) >> j / 4 * 2 & 3) - 32;
      return Octet{Codes(bytes, position) | (thirds >> position / 32 & 1) << 2,
                   block.Half(108) * scale};
    };
    return {octet(Position(unit)), octet(Position(unit) + kApart)};
  }
};

// q4_K and q5_K, where each 32 weights have a scale and a minimum of six bits.
template <class Block, bool kFifth>
struct SixBitScaleFormat {
  static constexpr int kZero = 0, kApart = 32;
  static constexpr bool kHasMinimum = true;
  __device__ static int Position(int unit) { return unit / 4 * 64 + unit % 4 * 8; }
  __device__ static Unit Read(Fields<Block> block, int unit) {
    const uint4 head = block.template Get<uint4>(block.offset, 0);
    const int pair = unit / 4, shift = pair % 2 * 16;
    // The two octets' scales as the low bytes of one word, and their minima as those of another.
    const uint32_t a = head.y >> shift, b = head.z >> shift, c = head.w >> shift;
    const Bytes sixes =
        pair < 2 ? Bytes{a, b} & 63 : (Bytes{c, c >> 4} & 15) | (Bytes{a, b} >> 2 & 48);
    const float2 d = Unpack(Type::kF16, head.x);

    const Bytes both = block.Eight(sizeof(Block) - 128 + 8 * unit);
    const Bytes fifths = kFifth ? block.Eight(16 + unit % 4 * 8) >> 2 * pair : Bytes{};
    const auto octet = [&](int i) {
      return Octet{(both >> 4 * i & 15) | (fifths >> i & 1) << 4, d.x * Centered<0>(sixes, i),
                   d.y * Centered<0>(sixes, 4 + i)};
    };
    return {octet(0), octet(1)};
  }
};

template <>
struct Format<blocks::Q4_K> : SixBitScaleFormat<blocks::Q4_K, false> {};
template <>
struct Format<blocks::Q5_K> : SixBitScaleFormat<blocks::Q5_K, true> {};

template <>
struct Format<blocks::Q6_K> {
  static constexpr int kZero = 32, kApart = 64;
  static constexpr bool kHasMinimum = false;
  __device__ static int Position(int unit) { return unit / 8 * 128 + unit % 8 * 8; }
  __device__ static Unit Read(Fields<blocks::Q6_K> block, int unit) {
    const Bytes lows = block.Eight(8 * unit);
    const Bytes highs = block.Eight(128 + unit / 8 * 32 + unit % 4 * 8) >> unit / 4 % 2 * 2;
    const auto octet = [&](int i) {
      const auto scale = static_cast<int8_t>(block.Byte(192 + Position(unit) / 16 + 4 * i));
      return Octet{(lows >> 4 * i & 15) | (highs >> 4 * i & 3) << 4, block.Half(208) * scale};
    };
    return {octet(0), octet(1)};
  }
};

using Formats = blocks::List<blocks::Q4_0, blocks::Q4_1, blocks::Q5_0, blocks::Q5_1, blocks::Q8_0,
                             blocks::Q2_K, blocks::Q3_K, blocks::Q4_K, blocks::Q5_K, blocks::Q6_K>;

// Where the n-th unit of a run of blocks lies.
template <class Block, class Index>
struct UnitPlace {
  static constexpr Index kLength = Block::kType.length, kUnits = kLength / 16,
                         kBytes = sizeof(Block);

  __device__ explicit UnitPlace(Index n)
      : unit(n % kUnits),
        offset(n / kUnits * kBytes),
        position(n / kUnits * kLength + Format<Block>::Position(unit)) {}

  int unit;
  // Of the block in bytes, and of the first octet in weights.
  Index offset, position;
};

}  // namespace keyway::cuda
