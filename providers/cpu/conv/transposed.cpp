// conv_transpose2d, by phases. The outputs at one remainder of the stride meet only some of the
// taps, and each of those adds a product of its weights with a shifted image.
#include <algorithm>

#include "common/registry.h"
#include "cpu/conv/patches.h"
#include "cpu/simd/loop.h"

namespace keyway::cpu {
namespace {

// The most of a phase that is computed before it is spread over the output.
constexpr int64_t kTileFilters = 192;
constexpr int64_t kTileOutputs = 256;

struct PhaseScratch {
  PhaseScratch(kw::Call call, kw::Workspace& workspace)
      : conv(call),
        dtype(call.output().dtype()),
        weights(workspace.Take<std::byte>(call.input(1).numel() * ComputeBytes(dtype))),
        tile(workspace, dtype, std::min(conv.filters, kTileFilters) * kTileOutputs),
        gemm(
            workspace, dtype,
            GemmScratch(dtype, std::min(conv.filters, kTileFilters), kTileOutputs, conv.channels)) {
  }

  Convolution conv;
  kw_dtype dtype;
  // In the compute type, by filter, then tap, then channel.
  std::byte* weights;
  ComputeBuffers tile;
  ComputeBuffers gemm;
};

template <class T>
void ReorderWeights(kw::Call call, const PhaseScratch& scratch) {
  const Convolution& conv = scratch.conv;
  const int64_t taps = conv.taps(), each = taps * conv.channels;
  call.ForRanges(
      conv.groups * conv.filters, Grain(0.5 * each), [&](int64_t begin, int64_t end, int) {
        for (int64_t filter = begin; filter < end; ++filter) {
          const int64_t within = filter % conv.filters;
          const Matrix from =
              Dense(call.input(1), (filter - within) * each + within * taps, conv.filters * taps);
          WidenMatrix(taps, conv.channels, from.Transposed(),
                      reinterpret_cast<T*>(scratch.weights) + filter * each, conv.channels);
        }
      });
}

// Along one axis, the outputs from `first` on that are a stride apart.
struct Phase {
  int64_t outputs() const { return (whole.outputs - first - 1) / whole.stride + 1; }
  int64_t Output(int64_t i) const { return first + i * whole.stride; }
  bool Meets(int64_t tap) const { return (whole.Offset(tap) - first) % whole.stride == 0; }

  // The convolution of one tap that shifts the input under these outputs.
  ConvAxis Shift(int64_t tap) const {
    return {.inputs = whole.inputs,
            .outputs = outputs(),
            .padding = (whole.Offset(tap) - first) / whole.stride};
  }

  ConvAxis whole;
  int64_t first;
};

// Some of one image's group of filters, at some of a phase's outputs.
struct Tile : Region {
  int64_t item;
  Phase down;
  Phase across;
};

template <class T>
void SumTaps(kw::Call call, const PhaseScratch& scratch, const Tile& tile, T* sums, T* gemm) {
  Convolution conv = scratch.conv;
  const int64_t filter = tile.item % conv.groups * conv.filters + tile.row;
  const int64_t width = tile.across.whole.taps, taps = conv.taps(), k = conv.channels;
  const T* const weights = reinterpret_cast<T*>(scratch.weights) + filter * taps * k;
  WidenMatrix(tile.rows, tile.cols, conv.bias ? BiasFrom(conv, filter) : Zeros<T>(), sums,
              kTileOutputs);
  for (int64_t tap = 0; tap < taps; ++tap) {
    if (!tile.down.Meets(tap / width) || !tile.across.Meets(tap % width)) continue;
    conv.axes[1] = tile.down.Shift(tap / width);
    conv.axes[2] = tile.across.Shift(tap % width);
    const Patches<T> shifted(conv, call.input(0), tile.item, tile.col);
    GemmPart<T>({.m = tile.rows,
                 .n = tile.cols,
                 .k = k,
                 .a = RowMajor(weights + tap * k, taps * k),
                 .c = RowMajor(sums, kTileOutputs),
                 .accumulate = true},
                {0, 0, tile.rows, tile.cols}, gemm, &shifted);
  }
}

template <class T>
void Spread(kw::Tensor y, const Convolution& conv, const Tile& tile, const T* sums) {
  const ConvAxis& width = tile.across.whole;
  const int64_t row_length = tile.across.outputs();
  const Matrix planes =
      Dense(y, (tile.item * conv.filters + tile.row) * conv.outputs(), conv.outputs());
  for (int64_t done = 0, count = 0; done < tile.cols; done += count) {
    const int64_t i = (tile.col + done) / row_length, j = (tile.col + done) % row_length;
    count = std::min(tile.cols - done, row_length - j);
    Matrix run = planes.From(0, tile.down.Output(i) * width.outputs + tile.across.Output(j));
    run.col_stride *= std::min(width.stride, width.outputs);
    NarrowMatrix(tile.rows, count, sums + done, kTileOutputs, run);
  }
}

template <class T>
void ConvolvePhase(kw::Call call, const PhaseScratch& scratch, const Phase& down,
                   const Phase& across) {
  const Convolution& conv = scratch.conv;
  const int64_t taps = conv.taps() / down.whole.stride / across.whole.stride + 1;
  Partition(call, conv.images * conv.groups, conv.filters, down.outputs() * across.outputs(),
            conv.channels * taps)
      .ForEach([&](int64_t item, const Region& part, int worker) {
        T* const sums = scratch.tile.of<T>(worker);
        part.ForEachTile(kTileFilters, kTileOutputs, [&](const Region& region) {
          const Tile tile{region, item, down, across};
          SumTaps(call, scratch, tile, sums, scratch.gemm.of<T>(worker));
          Spread(call.output(), conv, tile, sums);
        });
      });
}

void ConvolveTransposed(kw::Call call, const PhaseScratch& scratch) {
  const ConvAxis &height = scratch.conv.axes[1], &width = scratch.conv.axes[2];
  DispatchCompute(scratch.dtype, [&]<class T>() {
    ReorderWeights<T>(call, scratch);
    for (int64_t top = 0; top < std::min(height.stride, height.outputs); ++top) {
      for (int64_t left = 0; left < std::min(width.stride, width.outputs); ++left) {
        ConvolvePhase<T>(call, scratch, {height, top}, {width, left});
      }
    }
  });
}

KEYWAY_KERNELS(kw::Kernel<ConvolveTransposed>("conv_transpose2d"));

}  // namespace
}  // namespace keyway::cpu
