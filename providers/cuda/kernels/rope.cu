// Rotary position embeddings.
#include <numbers>

#include "cuda/kernels/functions.cuh"
#include "cuda/kernels/tile.cuh"
#include "cuda/primitives.h"

namespace keyway::cuda {
namespace {

void Rope(kw::Call call) {
  const View x = call.input(0), cos = call.input(1), sin = call.input(2), y = call.output();
  const int64_t half = x.row_length() / 2;
  // A thread takes a channel of the first half, and its partner in the second.
  const auto walk = WalkOver(y.Slice(y.rank - 1, 0, half), x, cos, sin);
  const Row to = y, from = x, cosines = cos, sines = sin;
  ForEach(call, walk.count(), [=] __device__(int64_t i) {
    const auto at = walk[i];
    const Row v = from + at[1], c = cosines + at[2], s = sines + at[3];
    const float first = v[0] * c[0] - v[half] * s[0], second = v[half] * c[half] + v[0] * s[half];
    (to + at[0]).Set(0, first);
    (to + at[0]).Set(half, second);
  });
}

// rope_pos's attributes, and the angles that they give.
struct Angles {
  enum class Mode { kNormal, kNeox, kMrope, kImrope, kVision };

  explicit Angles(kw::Call call)
      : mode(call.attr(2).choice<Mode>()),
        freq_scale(call.attr(4).real()),
        ext_factor(call.attr(6).real()),
        positions(call.input(1).data<int32_t>()),
        tokens(call.input(1).dim(-1)),
        factors(View(call.input(2))) {
    const double n_dims = call.attr(0).real(), base = call.attr(3).real();
    pairs = call.attr(0).integer() / (mode == Mode::kVision ? 1 : 2);
    decay = -2 * std::log2(base) / n_dims;
    gain = call.attr(5).real() * (ext_factor == 0 ? 1 : 1 - 0.1 * std::log(freq_scale));
    std::copy_n(call.attr(10).ints().begin(), 4, sections);
    if (ext_factor == 0) return;
    const auto pair_at = [&](double beta) {
      return n_dims * std::log(call.attr(9).real() / (2 * std::numbers::pi * beta)) /
             (2 * std::log(base));
    };
    ramp_start = std::max(0.0, std::floor(pair_at(call.attr(7).real())));
    const double ramp_end = std::min(n_dims - 1, std::ceil(pair_at(call.attr(8).real())));
    ramp_length = std::max(ramp_end - ramp_start, 0.001);
  }

  __device__ double operator()(int64_t token, int64_t pair) const {
    int64_t row = 0, exponent = pair;
    if (mode >= Mode::kMrope) {
      int64_t c = pair % (sections[0] + sections[1] + sections[2] + sections[3]);
      if (mode == Mode::kImrope) {
        row = c / 3 < sections[c % 3] ? c % 3 : 3;
      } else {
        while (c >= sections[row]) c -= sections[row++];
        if (mode == Mode::kVision) exponent = c;
      }
    }
    double scale = freq_scale;
    if (ext_factor != 0) {
      const double m = ext_factor * (1 - fmin(fmax((pair - ramp_start) / ramp_length, 0.0), 1.0));
      scale = freq_scale * (1 - m) + m;
    }
    if (factors) scale /= factors[pair];
    return positions[row * tokens + token] * exp2(decay * exponent) * scale;
  }

  Mode mode;
  int64_t pairs, sections[4];
  double decay, freq_scale, ext_factor, ramp_start = 0, ramp_length = 1;
  float gain;
  const int32_t* positions;
  int64_t tokens;
  Row factors;
};

void RotateBy(kw::Call call, float direction) {
  // An angle costs more than a rotation, so a thread uses it for several heads.
  constexpr int kHeads = 4;
  const View x = call.input(0), y = call.output();
  const Angles angles(call);
  const int64_t offset = call.attr(1).integer(), heads = x.dims[2];
  if (2 * angles.pairs < x.dims[3] && x.data != y.data) Copy(call, y, x);

  const bool adjacent = angles.mode == Angles::Mode::kNormal;
  const int64_t spacing = adjacent ? 2 : 1, partner = adjacent ? 1 : angles.pairs;
  const int64_t x_head = x.strides[2], y_head = y.strides[2];
  // The offsets in y and x, and the token, the head and the pair.
  Walk<5> walk;
  walk.Push({x.dims[0], {y.strides[0], x.strides[0], 0, 0, 0}});
  walk.Push({x.dims[1], {y.strides[1], x.strides[1], 1, 0, 0}});
  walk.Push({CeilDiv(heads, kHeads), {kHeads * y_head, kHeads * x_head, 0, kHeads, 0}});
  walk.Push({angles.pairs, {0, 0, 0, 0, 1}});
  const Row to = y, from = x;
  ForEach(call, walk.count(), [=] __device__(int64_t i) {
    const auto at = walk[i];
    const int64_t first = offset + spacing * at[4], second = first + partner;
    float2 pairs[kHeads];
    Unrolled<kHeads>([&](int h) {
      const Row row = from + at[1] + h * x_head;
      if (at[3] + h < heads) pairs[h] = {row[first], row[second]};
    });
    const float2 rotation = Rotation(angles(at[2], at[4]));
    const float cos = angles.gain * rotation.x, sin = direction * angles.gain * rotation.y;
    Unrolled<kHeads>([&](int h) {
      if (at[3] + h >= heads) return;
      const Row row = to + at[0] + h * y_head;
      row.Set(first, pairs[h].x * cos - pairs[h].y * sin);
      row.Set(second, pairs[h].x * sin + pairs[h].y * cos);
    });
  });
}

void RopePos(kw::Call call) { RotateBy(call, 1); }
void RopePosBackward(kw::Call call) { RotateBy(call, -1); }

KEYWAY_KERNELS(Kernel<Rope>("rope"), Kernel<RopePos>("rope_pos"),
               Kernel<RopePosBackward>("rope_pos_backward"));

}  // namespace
}  // namespace keyway::cuda
