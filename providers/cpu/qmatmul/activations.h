// Rounds rows of x to 8 bits, in the form that goes with a format of weights.
#pragma once

#include <cstring>
#include <limits>

#include "cpu/qmatmul/format.h"

namespace keyway::cpu {

// A block of a row is its codes, then a 32-bit word for each group, then its scale. With a bias,
// the word is what the group's dot product starts from. With minimums, the words begin with each
// group's sum, in 16 bits.
struct Rounding {
  constexpr Rounding(const Format& format, bool in_halves)
      : block(format.block), group(format.group), bias(format.bias) {
    constexpr int kRoom = std::numeric_limits<int16_t>::max() / (2 * 127);
    const int steps = group / kStep, largest = format.largest_level();
    // Sums may wrap on the way, so with the bias taken off first only the true total has to fit.
    starts_in_halves = in_halves && steps * std::max(bias, largest - bias) <= kRoom;
    tames_pairs = in_halves && largest > kRoom;
    run = !in_halves || starts_in_halves ? steps
                                         : std::bit_floor<unsigned>(std::max(kRoom / largest, 1));
  }

  constexpr int scale_at() const { return block + 4 * (block / group); }
  constexpr int bytes() const { return scale_at() + 4; }

  int block;
  int group;
  int bias;
  // The steps that are summed before widening.
  int run = 0;
  bool starts_in_halves = false;
  // Even one pair of 8-bit levels could saturate 16 bits. It cannot if the pair's activations add
  // up to 128 at most, so the scale covers those sums too, which costs at most one bit.
  bool tames_pairs = false;
};

// NaN or infinite if any element is.
inline float ScaleOf(const Rounding& rounding, const float* x) {
  // Magnitudes order as their bits do, with NaN on top.
  const auto magnitude = [](Vec<float> v) { return hn::BitCast(Tag<int32_t>(), hn::Abs(v)); };
  auto top = Splat(0);
  for (int i = 0; i < rounding.block; i += kLanes<float>) {
    const auto half = Load(x + i) * Splat(0.5F);
    top = hn::Max(top, magnitude(half));
    if (rounding.tames_pairs)
      top = hn::Max(top, magnitude(half + hn::Reverse2(Tag<float>(), half)));
  }
  const auto half = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(Tag<int32_t>(), top)));
  // A subnormal scale has to round up, or codes would overflow.
  return half == 0 ? 0 : half * (2.0F / 127) + std::numeric_limits<float>::denorm_min();
}

inline void RoundBlock(const Rounding& rounding, const float* x, int8_t* to) {
  const float scale = ScaleOf(rounding, x);
  std::memcpy(to + rounding.scale_at(), &scale, sizeof scale);
  // The reciprocal of a tiny scale would overflow.
  const auto divisor = Splat(scale == 0 ? 1 : scale);
  const hn::Rebind<int8_t, Tag<float>> bytes;
  const auto is_first_pair = (hn::Iota(Tag<int32_t>(), 0) & Splat(2)) == Splat(0);
  int8_t* const words = to + rounding.block;
  for (int group = 0, i = 0; i < rounding.block; ++group) {
    auto sums = Splat(0);
    for (const int end = i + rounding.group; i < end; i += kLanes<float>) {
      const auto codes = hn::NearestInt(Load(x + i) / divisor);
      hn::StoreU(hn::DemoteTo(bytes, codes), bytes, to + i);
      sums += codes;
    }
    // Both halves' sums come from one reduction: low + high * 2^16.
    const uint32_t both = hn::GetLane(hn::SumOfLanes(
        Tag<int32_t>(), hn::IfThenElse(is_first_pair, sums, hn::ShiftLeft<16>(sums))));
    const int low = static_cast<int16_t>(both), high = static_cast<int16_t>((both - low) >> 16);
    if (rounding.bias == 0) {
      const auto sum = static_cast<int16_t>(low + high);
      std::memcpy(words + 2 * group, &sum, sizeof sum);
    } else {
      const int32_t start = rounding.starts_in_halves
                                ? (-rounding.bias * low & 0xFFFF) | (-rounding.bias * high << 16)
                                : -rounding.bias * (low + high);
      std::memcpy(words + 4 * group, &start, sizeof start);
    }
  }
}

}  // namespace keyway::cpu
