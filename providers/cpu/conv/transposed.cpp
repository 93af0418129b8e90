// conv_transpose2d, as one ordinary convolution for each phase of the stride.
#include <algorithm>
#include <numeric>

#include "common/registry.h"
#include "cpu/conv/patches.h"
#include "cpu/simd/convert.h"
#include "cpu/simd/loop.h"

namespace keyway::cpu {
namespace {

// The outputs at one remainder of the stride meet only some of the
// taps, and for them it is an ordinary convolution of stride one that runs backward.
struct Phase {
  Phase(const ConvAxis& whole, int64_t first_output) : axis(whole) {
    const int64_t common = std::gcd(whole.stride, whole.dilation);
    const auto distance = [&](int64_t tap) { return first_output - whole.Offset(tap); };
    while (first_tap < whole.taps && distance(first_tap) % whole.stride != 0) ++first_tap;
    tap_step = whole.stride / common;
    axis.taps = first_tap == whole.taps ? 0 : (whole.taps - first_tap - 1) / tap_step + 1;
    axis.outputs = (whole.outputs - first_output - 1) / whole.stride + 1;
    axis.stride = 1;
    axis.padding = axis.taps == 0 ? 0 : -distance(first_tap) / whole.stride;
    axis.dilation = -whole.dilation / common;
  }

  ConvAxis axis;
  int64_t first_tap = 0;
  int64_t tap_step;
};

// The most of a phase that is computed before it is spread over the output.
constexpr int64_t kTileFilters = 192;
constexpr int64_t kTileOutputs = 256;

struct Scratch {
  Scratch(kw::Call call, kw::Workspace& workspace)
      : conv(call),
        dtype(call.output().dtype()),
        filters(workspace.Take<std::byte>(call.input(1).numel() * KW_BLOCK_BYTES(dtype))),
        tile(workspace, dtype, std::min(conv.filters, kTileFilters) * kTileOutputs),
        gemm(workspace, dtype,
             GemmScratch(dtype, std::min(conv.filters, kTileFilters), kTileOutputs,
                         conv.channels * conv.taps())) {}

  Convolution conv;
  kw_dtype dtype;
  // Those of one phase, by input channel, then tap, then filter.
  std::byte* filters;
  ComputeBuffers tile;
  ComputeBuffers gemm;
};

void GatherFilters(kw::Call call, const Scratch& scratch, const Phase& down, const Phase& across) {
  const kw::Tensor w = call.input(1);
  const Convolution& conv = scratch.conv;
  const int64_t size = KW_BLOCK_BYTES(w.dtype()), row = conv.filters * size;
  const int64_t taps = down.axis.taps * across.axis.taps;
  call.ForRanges(w.dim(0), Grain(conv.filters * taps), [&](int64_t begin, int64_t end, int) {
    std::byte* to = scratch.filters + begin * taps * row;
    for (int64_t channel = begin; channel < end; ++channel) {
      for (int64_t i = 0; i < down.axis.taps; ++i) {
        for (int64_t j = 0; j < across.axis.taps; ++j, to += row) {
          const std::byte* const from = w.at(channel, 0, down.first_tap + i * down.tap_step,
                                             across.first_tap + j * across.tap_step);
          CopyRun(size, from, conv.taps() * size, to, size, conv.filters);
        }
      }
    }
  });
}

template <class T>
void ConvolvePhase(kw::Call call, const Scratch& scratch, int64_t top, int64_t left) {
  const kw::Tensor y = call.output();
  const ConvAxis &height = scratch.conv.axes[1], &width = scratch.conv.axes[2];
  const Phase down(height, top), across(width, left);
  GatherFilters(call, scratch, down, across);
  Convolution conv = scratch.conv;
  conv.axes[1] = down.axis;
  conv.axes[2] = across.axis;

  const int64_t m = conv.filters, n = conv.outputs(), k = conv.channels * conv.taps();
  const int64_t size = KW_BLOCK_BYTES(y.dtype());
  const auto spread = [&](const T* values, int64_t item, const Region& tile) {
    Matrix to = Dense(y, (item * m + tile.row) * scratch.conv.outputs(), scratch.conv.outputs());
    for (int64_t done = 0, count = 0; done < tile.cols; done += count) {
      const int64_t i = (tile.col + done) / across.axis.outputs;
      const int64_t j = (tile.col + done) % across.axis.outputs;
      count = std::min(tile.cols - done, across.axis.outputs - j);
      Matrix run = to.From(0, (top + i * height.stride) * width.outputs + left + j * width.stride);
      run.col_stride *= std::min(width.stride, width.outputs);
      NarrowMatrix(tile.rows, count, values + done, kTileOutputs, run);
    }
  };
  Partition(call, conv.images * conv.groups, m, n, k)
      .ForEach([&](int64_t item, const Region& part, int worker) {
        const int64_t group = item % conv.groups;

        T* const values = scratch.tile.of<T>(worker);
        part.ForEachTile(kTileFilters, kTileOutputs, [&](const Region& tile) {
          const Matrix filters{scratch.filters + group * k * m * size, y.dtype(), size, m * size};
          const Patches<T> patches(conv, call.input(0), item, tile.col);
          const Product product{.m = tile.rows,
                                .n = tile.cols,
                                .k = k,
                                .a = filters.From(tile.row, 0),
                                .c = RowMajor(values, kTileOutputs),
                                .bias = BiasFrom(conv, group * m + tile.row)};
          GemmPart<T>(product, {0, 0, tile.rows, tile.cols}, scratch.gemm.of<T>(worker), &patches);
          spread(values, item, tile);
        });
      });
}

void ConvolveTransposed(kw::Call call, const Scratch& scratch) {
  const ConvAxis &height = scratch.conv.axes[1], &width = scratch.conv.axes[2];
  DispatchCompute(call.output().dtype(), [&]<class T>() {
    for (int64_t top = 0; top < std::min(height.stride, height.outputs); ++top) {
      for (int64_t left = 0; left < std::min(width.stride, width.outputs); ++left) {
        ConvolvePhase<T>(call, scratch, top, left);
      }
    }
  });
}

KEYWAY_KERNELS(kw::Kernel<ConvolveTransposed>("conv_transpose2d"));

}  // namespace
}  // namespace keyway::cpu
