// conv2d, as products of filters with a tile of patches at a time.
#include <algorithm>

#include "blas/gemm.h"
#include "common/convolution.h"
#include "common/registry.h"

namespace keyway::blas {
namespace {

// The output positions in a tile.
constexpr int64_t kTile = 256;

template <class T>
struct Scratch {
  Scratch(kw::Call call, kw::Workspace& workspace)
      : conv(call),
        patches(workspace.TakePerWorker<T>(conv.channels * conv.taps() *
                                           std::min(kTile, conv.outputs()))) {}

  Convolution conv;
  kw::PerWorker<T> patches;
};

template <class T>
Matrix<T> GatherPatches(const Convolution& conv, const T* x, int64_t first, int64_t count, T* to) {
  const int64_t taps = conv.taps(), step = conv.step();
  for (int64_t tap = 0; tap < taps; ++tap) {
    conv.ForEachRun(tap, first, count, [&](int64_t col, int64_t length, int64_t input) {
      for (int64_t channel = 0; channel < conv.channels; ++channel) {
        T* const run = to + (channel * taps + tap) * count + col;
        if (input == Convolution::kPadding) {
          std::fill_n(run, length, T{0});
        } else if (const T* const from = x + channel * conv.inputs() + input; step == 1) {
          std::copy_n(from, length, run);
        } else {
          for (int64_t i = 0; i < length; ++i) run[i] = from[i * step];
        }
      }
    });
  }
  return {to, count, 1};
}

template <class T>
void Conv2d(kw::Call call, const Scratch<T>& scratch) {
  const Convolution& conv = scratch.conv;
  const int64_t m = conv.filters, n = conv.outputs(), k = conv.channels * conv.taps();
  const int64_t tiles = (n - 1) / kTile + 1;
  const double work = static_cast<double>(k + 8) * (m + 8) * std::min(n, kTile);
  ForEachTask(call, conv.images * conv.groups * tiles, work, [&](int64_t task, int worker) {
    const int64_t item = task / tiles, filter = item % conv.groups * m;
    const int64_t first = task % tiles * kTile, count = std::min(kTile, n - first);
    T* const x = call.input(0).data<T>() + item * conv.channels * conv.inputs();
    Gemm<T>({m,
             count,
             k,
             {call.input(1).data<T>() + filter * k, k, 1},
             conv.pointwise() ? Matrix<T>{x + first, n, 1}
                              : GatherPatches(conv, x, first, count, scratch.patches[worker]),
             {call.output().data<T>() + item * m * n + first, n, 1},
             {conv.bias ? conv.bias.data<T>() + filter : nullptr, 1, 0}});
  });
}

KEYWAY_KERNELS(kw::Kernel<Conv2d<float>>("conv2d_f32"), kw::Kernel<Conv2d<double>>("conv2d_f64"));

}  // namespace
}  // namespace keyway::blas
