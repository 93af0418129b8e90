// Searches for the scales with the least squared error. Each lane tries a different candidate on
// the same elements, so no sum runs across a vector. A first round finds each group's ideal scale,
// which sets the block's unit; a second tries the multiples of that unit near the ideal.
#include <array>

#include "cpu/blocks/choose.h"
#include "keyway/cpp/scalar.hpp"

namespace keyway::cpu {
namespace {

using blocks::Parts;
using blocks::Rule;
using blocks::Scheme;
using V = Vec<float>;

constexpr int kCandidates = 16;

// A group's values are scale * level - minimum.
template <class T>
struct Line {
  T scale, minimum;
};

// Each lane has the number of its candidate, and those are also the rows and columns of a square.
V Row(V i) { return hn::Floor(i * Splat(0.25F)); }
V Column(V i) { return i - Splat(4.0F) * Row(i); }

// Zero where `b` is too near it for any scale that could be stored.
V Divide(V a, V b) { return hn::IfThenElseZero(hn::Abs(b) > Splat(1e-20F), a / b); }

template <Rule kRule>
class Group {
 public:
  Group(const Scheme& scheme, const float* x)
      : scheme_(scheme),
        x_(x),
        lowest_(Splat<float>(scheme.lowest)),
        highest_(Splat<float>(scheme.highest)) {}

  // The best line that is found if scale and minimum may be any number.
  Line<float> Ideal() const {
    const Extremes extremes(x_, scheme_.group);
    return Best([&](V i) { return Refit(Guess(extremes, i)); });
  }

  // The line with the least error, of those that line_of(i) gives.
  template <class LineOf>
  Line<float> Best(LineOf line_of, int* which = nullptr) const {
    std::array<float, kCandidates> scales, minima, errors;
    for (int i = 0; i < kCandidates; i += kLanes<float>) {
      const Line<V> line = line_of(hn::Iota(Tag<float>(), i));
      V error = Splat(0.0F);
      ForLevels(line, [&](V v, V level) {
        const V miss = line.scale * level - (v + line.minimum);
        error += miss * miss;
      });
      Store(line.scale, &scales[i]);
      Store(line.minimum, &minima[i]);
      Store(error, &errors[i]);
    }
    const auto best = std::min_element(errors.begin(), errors.end()) - errors.begin();
    if (which != nullptr) *which = static_cast<int>(best);
    return {scales[best], minima[best]};
  }

  void Encode(Line<float> line, int8_t* codes) const {
    const V r = Divide(Splat(1.0F), Splat(line.scale));
    StoreCodes(x_, scheme_.group, codes, [&](V v) {
      const V place = (v + Splat(line.minimum)) * r;
      if constexpr (kRule == Rule::kNonLinear) return Nearest<16, true>(blocks::kNonLinear, place);
      if constexpr (kRule == Rule::kFloat8) return Fp4Code(place + place);
      return Level(place) + Splat<float>(scheme_.bias);
    });
  }

 private:
  V Level(V place) const {
    if constexpr (kRule == Rule::kNonLinear) return Nearest<16, false>(blocks::kNonLinear, place);
    if constexpr (kRule == Rule::kFloat8) {
      const V doubled = Nearest<8, false>(blocks::kDoubledFp4, hn::Abs(place + place));
      return hn::CopySignToAbs(doubled * Splat(0.5F), place);
    }
    return hn::Round(hn::Clamp(place, lowest_, highest_));
  }

  template <class Visit>
  HWY_INLINE void ForLevels(Line<V> line, Visit visit) const {
    const V r = Divide(Splat(1.0F), line.scale);
    for (int e = 0; e < scheme_.group; ++e) {
      const V v = Splat(x_[e]);
      visit(v, Level((kRule == Rule::kOffset ? v + line.minimum : v) * r));
    }
  }

  // Lines that put the extreme values somewhat inside or outside the extreme levels.
  Line<V> Guess(const Extremes& extremes, V i) const {
    if constexpr (kRule == Rule::kOffset) {
      const float low = std::min(extremes.low, 0.0F);
      const V below = Splat(0.25F) * (Column(i) - Splat(1.0F)),
              above = Splat(0.25F) * (Row(i) - Splat(1.0F));
      const V scale = Splat(extremes.high - low) / (highest_ + below + above);
      return {scale, Splat(-low) - below * scale};
    }
    // Uneven levels differ at their two ends, so the peak tries both.
    const auto first = i < Splat(8.0F);
    const V stretch = Splat(0.85F) + Splat(0.05F) * hn::IfThenElse(first, i, i - Splat(8.0F));
    const V level = kRule == Rule::kEven ? lowest_ + Splat(0.2F) * (i - Splat(6.0F))
                                         : hn::IfThenElse(first, lowest_, highest_) * stretch;
    return {Splat(extremes.peak) / level, Splat(0.0F)};
  }

  // Least squares, with each element at the level that `line` gives it.
  Line<V> Refit(Line<V> line) const {
    V q = Splat(0.0F), qq = q, x = q, xq = q;
    ForLevels(line,
              [&](V v, V level) { q += level, qq += level * level, x += v, xq += v * level; });
    const V through_zero = Divide(xq, qq), n = Splat<float>(scheme_.group);
    if constexpr (kRule != Rule::kOffset) return {through_zero, Splat(0.0F)};
    const V scale = Divide(n * xq - q * x, n * qq - q * q), minimum = (scale * q - x) / n;
    const auto storable = minimum > Splat(0.0F);
    return {hn::IfThenElse(storable, scale, through_zero), hn::IfThenElseZero(storable, minimum)};
  }

  const Scheme& scheme_;
  const float* x_;
  V lowest_, highest_;
};

// Stores the unit in which the groups' scales, or minima, are counted. Returns it as rounded.
float StoreUnit(const Scheme& scheme, const float* values, int count, blocks::Half& half) {
  const float largest = *std::max_element(
      values, values + count, [](float a, float b) { return std::abs(a) < std::abs(b); });
  StoreScale(largest / (scheme.lowest_scale < 0 ? scheme.lowest_scale : scheme.highest_scale),
             half);
  return ToCompute(F16{half.bits});
}

template <Rule kRule>
void SearchMultiples(const Scheme& scheme, const float* x, int length, Parts& parts) {
  const int groups = length / scheme.group;
  float scales[16] = {}, minima[16] = {};
  for (int j = 0; j < groups; ++j) {
    const Line<float> ideal = Group<kRule>(scheme, x + j * scheme.group).Ideal();
    scales[j] = ideal.scale;
    minima[j] = ideal.minimum;
  }
  const float d = StoreUnit(scheme, scales, groups, parts.d),
              m = StoreUnit(scheme, minima, groups, parts.m);
  const auto near = [&](float value, float unit, V step) {
    const V count = Splat(std::floor(Ratio(value, unit))) + step;
    return Splat(unit) *
           hn::Clamp(count, Splat<float>(scheme.lowest_scale), Splat<float>(scheme.highest_scale));
  };
  for (int j = 0; j < groups; ++j) {
    const Group<kRule> group(scheme, x + j * scheme.group);
    const Line<float> line = group.Best([&](V i) -> Line<V> {
      if constexpr (kRule != Rule::kOffset)
        return {near(scales[j], d, i - Splat(7.0F)), Splat(0.0F)};
      return {near(scales[j], d, Row(i) - Splat(1.0F)),
              near(minima[j], m, Column(i) - Splat(1.0F))};
    });
    // An f16 times a byte is exact in f32, and so these are whole.
    parts.scales[j] = static_cast<int8_t>(Ratio(line.scale, d));
    parts.minima[j] = static_cast<int8_t>(Ratio(line.minimum, m));
    group.Encode(line, parts.codes + j * scheme.group);
  }
}

void SearchFloat8(const Scheme& scheme, const float* x, int length, Parts& parts) {
  constexpr int kLargestByte = 0x7E;
  for (int j = 0; j < length / scheme.group; ++j, x += scheme.group) {
    uint8_t middle = 0;
    kw::Store(KW_F8E4M3, &middle, std::abs(Extremes(x, scheme.group).peak) / scheme.highest);
    const int first = std::clamp(middle - 5, 0, kLargestByte + 1 - kCandidates);
    const Group<Rule::kFloat8> group(scheme, x);
    int best = 0;
    const Line<float> line = group.Best(
        [&](V i) -> Line<V> {
          // In an f16, the bits of an f8e4m3 have 2^-8 of their value.
          const auto bytes = hn::ConvertTo(Tag<int32_t>(), i) + Splat(first);
          return {Splat(256.0F) * FromHalves<F16>(hn::DemoteTo(HalfTag(), hn::ShiftLeft<7>(bytes))),
                  Splat(0.0F)};
        },
        &best);
    parts.scales[j] = static_cast<int8_t>(first + best);
    group.Encode(line, parts.codes + j * scheme.group);
  }
}

}  // namespace

void SearchBlock(const Scheme& scheme, const float* x, int length, Parts& parts) {
  // No type reaches this far, and the squares of what is left are finite.
  const V limit = Splat(0x1p29F);
  float bounded[blocks::kLongest];
  for (int i = 0; i < length; i += kLanes<float>)
    Store(hn::Clamp(Load(x + i), hn::Neg(limit), limit), bounded + i);
  switch (scheme.rule) {
    case Rule::kEven: return SearchMultiples<Rule::kEven>(scheme, bounded, length, parts);
    case Rule::kOffset: return SearchMultiples<Rule::kOffset>(scheme, bounded, length, parts);
    case Rule::kNonLinear: return SearchMultiples<Rule::kNonLinear>(scheme, bounded, length, parts);
    default: return SearchFloat8(scheme, bounded, length, parts);
  }
}

}  // namespace keyway::cpu
