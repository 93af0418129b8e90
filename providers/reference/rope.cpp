// Rotary position embeddings.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "common/registry.h"
#include "reference/array.h"

namespace keyway::reference {
namespace {

void Rope(kw::Call call) {
  const Array x = call.input(0), cos = call.input(1), sin = call.input(2), y = call.output();
  const int64_t half = x.dim(-1) / 2;
  for (int64_t i = 0; i < x.numel(); ++i) {
    const double turned = i % x.dim(-1) < half ? -x[i + half] : double{x[i - half]};
    y[i] = x[i] * cos[i % cos.numel()] + turned * sin[i % sin.numel()];
  }
}

enum class Mode { kNormal, kNeox, kMrope, kImrope, kVision };

// rope_pos's attributes, and the angles that they give.
struct Rotation {
  explicit Rotation(kw::Call call)
      : n_dims(call.attr(0).integer()),
        offset(call.attr(1).integer()),
        mode(call.attr(2).choice<Mode>()),
        base(call.attr(3).real()),
        freq_scale(call.attr(4).real()),
        attn_factor(call.attr(5).real()),
        ext_factor(call.attr(6).real()),
        beta_fast(call.attr(7).real()),
        beta_slow(call.attr(8).real()),
        n_ctx_orig(call.attr(9).real()),
        sections(call.attr(10).ints()) {}

  // The angle of pair i at token s, before freq_factors.
  double Angle(Array pos, int64_t s, int64_t i) const {
    int64_t row = 0, exponent = i;
    if (pos.rank() == 2) {
      int64_t c = i % std::accumulate(sections.begin(), sections.end(), int64_t{0});
      if (mode == Mode::kImrope) {
        row = c / 3 < sections[c % 3] ? c % 3 : 3;
      } else {
        while (c >= sections[row]) c -= sections[row++];
        if (mode == Mode::kVision) exponent = c;
      }
    }
    const double theta = pos[row * pos.dim(-1) + s] * std::pow(base, -2.0 * exponent / n_dims);
    return theta * (freq_scale * (1 - Extrapolation(i)) + Extrapolation(i));
  }

  // YaRN's m.
  double Extrapolation(int64_t i) const {
    if (ext_factor == 0) return 0;
    const auto f = [&](double beta) {
      return n_dims * std::log(n_ctx_orig / (2 * std::numbers::pi * beta)) / (2 * std::log(base));
    };
    const double lo = std::max(0.0, std::floor(f(beta_fast)));
    const double hi = std::min(n_dims - 1.0, std::ceil(f(beta_slow)));
    return ext_factor * (1 - std::clamp((i - lo) / std::max(hi - lo, 0.001), 0.0, 1.0));
  }

  double Gain() const {
    return attn_factor * (ext_factor == 0 ? 1 : 1 - 0.1 * std::log(freq_scale));
  }

  int64_t n_dims, offset;
  Mode mode;
  double base, freq_scale, attn_factor, ext_factor, beta_fast, beta_slow, n_ctx_orig;
  std::span<const int64_t> sections;
};

template <int kDirection>
void RopePos(kw::Call call) {
  const Array x = call.input(0), pos = call.input(1), factors = call.input(2), y = call.output();
  const Rotation r(call);
  const int64_t pairs = r.mode == Mode::kVision ? r.n_dims : r.n_dims / 2;
  for (int64_t i = 0; i < x.numel(); ++i) y[i].CopyBits(x[i]);
  for (int64_t s = 0; s < x.dim(1); ++s) {
    for (int64_t i = 0; i < pairs; ++i) {
      const double angle = r.Angle(pos, s, i) / (factors ? double{factors(i)} : 1);
      const double cos = r.Gain() * std::cos(angle), sin = kDirection * r.Gain() * std::sin(angle);
      const int64_t first = r.offset + (r.mode == Mode::kNormal ? 2 * i : i);
      const int64_t second = first + (r.mode == Mode::kNormal ? 1 : pairs);
      for (int64_t b = 0; b < x.dim(0); ++b) {
        for (int64_t h = 0; h < x.dim(2); ++h) {
          y(b, s, h, first) = x(b, s, h, first) * cos - x(b, s, h, second) * sin;
          y(b, s, h, second) = x(b, s, h, first) * sin + x(b, s, h, second) * cos;
        }
      }
    }
  }
}

KEYWAY_KERNELS(kw::Kernel<Rope>("rope"), kw::Kernel<RopePos<1>>("rope_pos"),
               kw::Kernel<RopePos<-1>>("rope_pos_backward"));

}  // namespace
}  // namespace keyway::reference
