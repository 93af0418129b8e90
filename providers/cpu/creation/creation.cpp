// Ops that make a tensor from a few numbers.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "common/registry.h"
#include "cpu/movement/copy.h"
#include "cpu/simd/convert.h"
#include "cpu/simd/loop.h"
#include "cpu/simd/trig.h"
#include "cpu/simd/vec.h"

namespace keyway::cpu {
namespace {

constexpr int64_t kChunk = 256;

void FillOutput(kw::Call call) {
  Fill(call, call.output(), BitsOf(call.attr(1), call.output().dtype()));
}

void Arange(kw::Call call) {
  const kw::Tensor y = call.output();
  const double start = call.attr(0).real(), step = call.attr(2).real();
  call.ForRanges(y.numel(), Grain(0.3), [&](int64_t begin, int64_t end, int) {
    alignas(64) double values[kChunk];
    const auto lanes = hn::Iota(Tag<double>(), 0);
    for (int64_t first = begin; first < end; first += kChunk) {
      const int64_t count = std::min(kChunk, end - first);
      for (int64_t i = 0; i < count; i += kLanes<double>) {
        const auto position = Splat(static_cast<double>(first + i)) + lanes;
        Store(Splat(start) + position * Splat(step), values + i);
      }
      Narrow(values, y.dtype(), y.at(first), count);
    }
  });
}

struct Frequencies {
  Frequencies(kw::Call call, kw::Workspace& workspace)
      : count(call.attr(0).integer() / 2), turns(workspace.Take<double>(count)) {}

  int64_t count;
  // For each unit of t.
  double* turns;
};

// Whole turns are taken out in double, since an angle near 1000 has few digits left in float.
void Embed(double t, const Frequencies& frequencies, kw::Tensor y, int64_t row) {
  const int64_t n = frequencies.count;
  alignas(64) double angles[kChunk];
  alignas(64) float cosines[kChunk], sines[kChunk];
  for (int64_t first = 0; first < n; first += kChunk) {
    const int64_t count = std::min(kChunk, n - first);
    Sweep<double>(count, [&](int64_t i, auto part) {
      const auto turns = Splat(t) * Load(frequencies.turns + first + i, part);
      Store((turns - hn::Round(turns)) * Splat(2 * std::numbers::pi), angles + i);
    });
    Widen(KW_F64, angles, sines, count);
    for (int64_t i = 0; i < count; i += kLanes<float>) {
      const auto angle = Load(sines + i, Part{std::min(kLanes<float>, count - i)});
      Store(Cos(angle), cosines + i);
      Store(Sin(angle), sines + i);
    }
    Narrow(cosines, y.dtype(), y.at(row, first), count);
    Narrow(sines, y.dtype(), y.at(row, n + first), count);
  }
  if (y.dim(1) % 2 == 1) std::memset(y.at(row, 2 * n), 0, KW_BLOCK_BYTES(y.dtype()));
}

void TimestepEmbedding(kw::Call call, const Frequencies& frequencies) {
  const kw::Tensor t = call.input(0), y = call.output();
  const auto n = static_cast<double>(std::max<int64_t>(frequencies.count, 1));
  const double ratio = std::pow(call.attr(1).real(), -1 / n);
  double turns = std::numbers::inv_pi / 2;
  for (int64_t j = 0; j < frequencies.count; ++j, turns *= ratio) frequencies.turns[j] = turns;
  call.ForRanges(t.dim(0), Grain(50 + 2 * n), [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) {
      double time = 0;
      Widen(t.dtype(), t.at(row), &time, 1);
      Embed(time, frequencies, y, row);
    }
  });
}

KEYWAY_KERNELS(kw::Kernel<FillOutput>("fill"), kw::Kernel<Arange>("arange"),
               kw::Kernel<TimestepEmbedding>("timestep_embedding"));

}  // namespace
}  // namespace keyway::cpu
