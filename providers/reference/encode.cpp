// Chooses the scales and codes of a block: by the type's fixed rule, in f32, or else by a search.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <span>

#include "common/blocks/encoding.h"
#include "keyway/cpp/scalar.hpp"
#include "reference/blocks.h"

namespace keyway::reference {
namespace {

using blocks::Half;
using blocks::Parts;
using blocks::Rule;
using blocks::Scheme;
using Values = std::span<const float>;

// Stores a scale as a finite f16. Returns it unrounded, unless it was too large.
float SetHalf(Half& half, float value) {
  if (std::abs(value) >= 65520) value = std::copysign(65504.0F, value);
  kw::Store(KW_F16, &half, value);
  return value;
}

float QuotientOrZero(float a, float b) { return std::isfinite(a / b) ? a / b : 0; }

// The first element of the largest magnitude.
float Peak(Values x) {
  return std::ranges::max(x, {}, [](float v) { return std::abs(v); });
}

// The first of the entries that are nearest to `value`.
int8_t NearestEntry(const int8_t (&table)[16], double value) {
  const auto distance = [&](int8_t entry) { return std::abs(entry - value); };
  return static_cast<int8_t>(std::ranges::min_element(table, {}, distance) - table);
}

Parts FollowRule(const Scheme& scheme, Values x) {
  Parts parts{};
  const auto set_codes = [&](auto code) {
    for (size_t e = 0; e < x.size(); ++e) {
      parts.codes[e] = static_cast<int8_t>(
          std::clamp<float>(code(x[e]), scheme.lowest + scheme.bias, scheme.highest + scheme.bias));
    }
  };
  const float peak = Peak(x);
  if (scheme.rule == Rule::kPeak) {
    const float r = QuotientOrZero(1, SetHalf(parts.d, peak / scheme.lowest));
    set_codes([&](float v) { return std::floor(v * r + (scheme.bias + 0.5F)); });
  } else if (scheme.rule == Rule::kRange) {
    const float m = SetHalf(parts.m, std::ranges::min(x));
    const float r = QuotientOrZero(1, SetHalf(parts.d, (std::ranges::max(x) - m) / scheme.highest));
    set_codes([&](float v) { return std::floor((v - m) * r + 0.5F); });
  } else if (scheme.rule == Rule::kMagnitude) {
    const float d = SetHalf(parts.d, std::abs(peak) / scheme.highest), r = QuotientOrZero(1, d);
    set_codes([&](float v) { return std::round(v * r) + scheme.bias; });
    SetHalf(parts.m, d * std::accumulate(parts.codes, parts.codes + x.size(), 0));
  } else if (scheme.rule == Rule::kWidePeak) {
    // Any nearer to the end of f32, and the peak could decode as an infinity.
    const float r = QuotientOrZero(scheme.lowest, std::clamp(peak, -0x1.FCp127F, 0x1.FCp127F));
    parts.wide_d = QuotientOrZero(1, r);
    set_codes([&](float v) { return std::rint(v * r); });
  } else if (scheme.rule == Rule::kSigns) {
    float sum = 0;
    for (const float v : x) sum += std::abs(v);
    SetHalf(parts.d, sum / x.size());
    std::ranges::transform(x, parts.codes, [](float v) { return v >= 0; });
  } else {
    const int e =
        static_cast<int>(std::clamp<float>(std::floor(std::log2(std::abs(peak))) + 125, 0, 252));
    parts.scales[0] = static_cast<int8_t>(e);
    std::ranges::transform(x, parts.codes, [&](double v) {
      return NearestEntry(blocks::kDoubledFp4, std::ldexp(v, 128 - e));
    });
  }
  return parts;
}

// A group's values are scale * level - minimum.
struct Line {
  double scale = 0, minimum = 0;
};

// One group of elements, and the ways to stand for it.
class Group {
 public:
  Group(const Scheme& scheme, Values x) : scheme_(scheme), x_(x) {}

  int8_t Code(Line line, double value) const {
    // The bound keeps apart the distances to the entries of a table.
    const double place =
        line.scale == 0 ? 0 : std::clamp((value + line.minimum) / line.scale, -256.0, 256.0);
    if (scheme_.rule == Rule::kNonLinear) return NearestEntry(blocks::kNonLinear, place);
    if (scheme_.rule == Rule::kFloat8) return NearestEntry(blocks::kDoubledFp4, 2 * place);
    return static_cast<int8_t>(
        std::clamp<double>(std::rint(place), scheme_.lowest, scheme_.highest) + scheme_.bias);
  }

  // The one of 16 candidates whose line has the least error.
  template <class LineOf>
  int Best(LineOf line_of) const {
    std::array<double, 16> errors{};
    for (int i = 0; i < 16; ++i) {
      const Line line = line_of(i);
      for (const double v : x_)
        errors[i] += std::pow(line.scale * Level(line, v) - line.minimum - v, 2);
    }
    return static_cast<int>(std::ranges::min_element(errors) - errors.begin());
  }

  // The best line that is found if scale and minimum may be any number.
  Line Ideal() const {
    const auto line_of = [&](int i) { return Refit(Guess(i)); };
    return line_of(Best(line_of));
  }

 private:
  double Level(Line line, double value) const {
    const int8_t code = Code(line, value);
    if (scheme_.rule == Rule::kNonLinear) return blocks::kNonLinear[code];
    return scheme_.rule == Rule::kFloat8 ? blocks::kDoubledFp4[code] / 2.0 : code - scheme_.bias;
  }

  // Lines that put the extreme values somewhat inside or outside the extreme levels.
  Line Guess(int i) const {
    if (scheme_.rule == Rule::kEven) return {Peak(x_) / (scheme_.lowest + 0.2 * (i - 6))};
    if (scheme_.rule == Rule::kNonLinear)
      return {Peak(x_) / ((i < 8 ? scheme_.lowest : scheme_.highest) * (0.85 + 0.05 * (i % 8)))};
    const double low = std::min(std::ranges::min(x_), 0.0F), high = std::ranges::max(x_);
    const int steps_below = i % 4 - 1, steps_above = i / 4 - 1;
    const double below = 0.25 * steps_below, above = 0.25 * steps_above;
    const double scale = (high - low) / (scheme_.highest + below + above);
    return {scale, -low - below * scale};
  }

  // Least squares, with each element at the level that `line` gives it.
  Line Refit(Line line) const {
    double q = 0, qq = 0, x = 0, xq = 0;
    for (const double v : x_) {
      const double level = Level(line, v);
      q += level, qq += level * level, x += v, xq += v * level;
    }
    const auto n = static_cast<double>(x_.size());
    if (scheme_.rule == Rule::kOffset) {
      const double spread = n * qq - q * q, scale = spread > 0 ? (n * xq - q * x) / spread : 0;
      if (const double minimum = (scale * q - x) / n; minimum > 0) return {scale, minimum};
    }
    return {qq > 0 ? xq / qq : 0};
  }

  const Scheme& scheme_;
  Values x_;
};

// Stores the unit in which the groups' scales, or minima, are counted. Returns it as rounded.
double SetUnit(Half& half, const Scheme& scheme, std::span<const Line> lines, double Line::*part) {
  const Line& largest =
      std::ranges::max(lines, {}, [&](const Line& line) { return std::abs(line.*part); });
  SetHalf(half, static_cast<float>(std::clamp(
                    largest.*part /
                        (scheme.lowest_scale < 0 ? scheme.lowest_scale : scheme.highest_scale),
                    -1e5, 1e5)));
  return kw::Load(KW_F16, &half);
}

Parts Search(const Scheme& scheme, Values x) {
  Parts parts{};
  const size_t groups = x.size() / scheme.group;
  const auto values = [&](size_t j) { return x.subspan(j * scheme.group, scheme.group); };
  std::array<Line, 16> ideal{};
  for (size_t j = 0; j < groups && scheme.rule != Rule::kFloat8; ++j)
    ideal[j] = Group(scheme, values(j)).Ideal();
  const double d = scheme.rule == Rule::kFloat8 ? 0 : SetUnit(parts.d, scheme, ideal, &Line::scale);
  const double m =
      scheme.rule == Rule::kOffset ? SetUnit(parts.m, scheme, ideal, &Line::minimum) : 0;

  for (size_t j = 0; j < groups; ++j) {
    const auto near = [&](double value, double unit, int step) {
      const double count = unit == 0 ? 0 : std::floor(value / unit) + step;
      return static_cast<int8_t>(
          std::clamp<double>(count, scheme.lowest_scale, scheme.highest_scale));
    };
    // Writes the i-th of the pairs that can be stored and lie near the ideal, and gives its line.
    const auto set = [&](int i) -> Line {
      int8_t &scale = parts.scales[j], &minimum = parts.minima[j];
      if (scheme.rule == Rule::kFloat8) {
        kw::Store(KW_F8E4M3, &scale, std::abs(Peak(values(j))) / scheme.highest);
        scale = static_cast<int8_t>(std::clamp(scale + i - 5, 0, 0x7E));
        return {kw::Load(KW_F8E4M3, &scale)};
      }
      scale = near(ideal[j].scale, d, scheme.rule == Rule::kOffset ? i / 4 - 1 : i - 7);
      minimum = near(ideal[j].minimum, m, i % 4 - 1);
      return {d * scale, m * minimum};
    };
    const Group group(scheme, values(j));
    const Line line = set(group.Best(set));
    std::ranges::transform(values(j), parts.codes + j * scheme.group,
                           [&](double v) { return group.Code(line, v); });
  }
  return parts;
}

}  // namespace

void EncodeBlock(kw_dtype dtype, const float* values, std::byte* block) {
  blocks::Encodable::Dispatch(dtype, [&]<class Block>() {
    constexpr Scheme kScheme = blocks::SchemeOf<Block>();
    const auto choose = kScheme.group == 0 ? FollowRule : Search;
    const auto packed = blocks::Pack<Block>(choose(kScheme, Values(values, Block::kType.length)));
    std::memcpy(block, &packed, sizeof packed);
  });
}

}  // namespace keyway::reference
