// Convolutions as products of filters with patches, which are gathered a block at a time, straight
// into the packed form.
#include <algorithm>
#include <numeric>

#include "common/convolution.h"
#include "common/registry.h"
#include "cpu/conv/depthwise.h"
#include "cpu/gemm/layers.h"
#include "cpu/simd/convert.h"
#include "cpu/simd/loop.h"

namespace keyway::cpu {
namespace {

// The patches of one image's group of channels.
template <class T>
class Patches final : public PanelSource<T> {
 public:
  Patches(const Convolution& conv, kw::Tensor x, int64_t item)
      : conv_(conv), x_(Dense(x, item * conv.channels * conv.inputs(), conv.inputs())) {}

  const Matrix& input() const { return x_; }

  // Rows that are a filter's taps apart differ only in channel, so they are copied together.
  void Pack(const Region& part, T* storage) const override {
    const int64_t width = PanelWidth(kDType<T>), taps = conv_.taps();
    for (int64_t row = 0; row < std::min(taps, part.rows); ++row) {
      const int64_t channels = CeilDiv(part.rows - row, taps);
      const Matrix first = x_.From((part.row + row) / taps, 0);
      const auto copy = [&](int64_t col, int64_t length, int64_t input) {
        Matrix from = input == Convolution::kPadding ? Zeros<T>() : first.From(0, input);
        from.col_stride *= conv_.step();
        for (int64_t count = 0; length > 0; col += count, length -= count) {
          const int64_t within = col & (width - 1);
          count = std::min(length, width - within);
          T* const to = storage + (col - within) * part.rows + row * width + within;
          WidenMatrix(channels, count, from, to, taps * width);
          from = from.From(0, count);
        }
      };
      conv_.ForEachRun((part.row + row) % taps, part.col, part.cols, copy);
      // The rest of the last vector.
      copy(part.cols, -part.cols & (std::min<int64_t>(width, 16) - 1), Convolution::kPadding);
    }
  }

 private:
  const Convolution& conv_;
  Matrix x_;
};

// One column that serves for all, starting at a filter.
Matrix BiasFrom(const Convolution& conv, int64_t filter) {
  if (!conv.bias) return {};
  Matrix bias = Dense(conv.bias, filter, 1);
  bias.col_stride = 0;
  return bias;
}

struct ForwardScratch {
  ForwardScratch(kw::Call call, kw::Workspace& workspace)
      : conv(call),
        gemm(workspace, call.output().dtype(), conv.filters, conv.outputs(),
             conv.channels * conv.taps(), conv.channels == 1 ? kDepthwiseScratch : 0) {}

  Convolution conv;
  GemmBuffers gemm;
};

void Convolve(kw::Call call, const ForwardScratch& scratch) {
  const Convolution& conv = scratch.conv;
  const int64_t m = conv.filters, n = conv.outputs(), k = conv.channels * conv.taps();
  DispatchCompute(call.output().dtype(), [&]<class T>() {
    if (TryDepthwise(call, conv, scratch.gemm.all<T>())) return;
    Partition(call, conv.images * conv.groups, m, n, k)
        .ForEach([&](int64_t item, const Region& part, int worker) {
          const int64_t filter = item % conv.groups * m;
          const Patches<T> patches(conv, call.input(0), item);
          const Product product{.m = m, .n = n, .k = k,
                                .a = Dense(call.input(1), filter * k, k),
                                .b = patches.input(),
                                .c = Dense(call.output(), item * m * n, n),
                                .bias = BiasFrom(conv, filter)};
          GemmPart<T>(product, part, scratch.gemm.of<T>(worker),
                      conv.pointwise() ? nullptr : &patches);
        });
  });
}

// In a transposed convolution, the outputs at one remainder of the stride meet only some of the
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

struct TransposedScratch {
  TransposedScratch(kw::Call call, kw::Workspace& workspace)
      : conv(call),
        gemm(workspace, call.output().dtype(), std::min(conv.filters, kTileFilters), kTileOutputs,
             conv.channels * conv.taps()) {
    const int64_t size = ComputeBytes(call.output().dtype());
    filters = workspace.Take<std::byte>(call.input(1).numel() * KW_BLOCK_BYTES(call.input(1).dtype()));
    tile = workspace.TakePerWorker<std::byte>(std::min(conv.filters, kTileFilters) * kTileOutputs * size);
  }

  Convolution conv;
  GemmBuffers gemm;
  // Those of one phase, by input channel, then tap, then filter.
  std::byte* filters;
  kw::PerWorker<std::byte> tile;
};

void GatherFilters(kw::Call call, const TransposedScratch& scratch, const Phase& down,
                   const Phase& across) {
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
void ConvolvePhase(kw::Call call, const TransposedScratch& scratch, int64_t top, int64_t left) {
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
        const Patches<T> patches(conv, call.input(0), item);
        T* const values = reinterpret_cast<T*>(scratch.tile[worker]);
        part.ForEachTile(kTileFilters, kTileOutputs, [&](const Region& tile) {
          const Matrix filters{scratch.filters + group * k * m * size, y.dtype(), size, m * size};
          const Shifted<T> shifted(patches, tile.col);
          const Product product{.m = tile.rows, .n = tile.cols, .k = k,
                                .a = filters.From(tile.row, 0),
                                .c = RowMajor(values, kTileOutputs),
                                .bias = BiasFrom(conv, group * m + tile.row)};
          GemmPart<T>(product, {0, 0, tile.rows, tile.cols}, scratch.gemm.of<T>(worker), &shifted);
          spread(values, item, tile);
        });
      });
}

void ConvolveTransposed(kw::Call call, const TransposedScratch& scratch) {
  const ConvAxis &height = scratch.conv.axes[1], &width = scratch.conv.axes[2];
  DispatchCompute(call.output().dtype(), [&]<class T>() {
    for (int64_t top = 0; top < std::min(height.stride, height.outputs); ++top) {
      for (int64_t left = 0; left < std::min(width.stride, width.outputs); ++left) {
        ConvolvePhase<T>(call, scratch, top, left);
      }
    }
  });
}

KEYWAY_KERNELS(kw::Kernel<Convolve>("conv2d"), kw::Kernel<Convolve>("conv3d"),
               kw::Kernel<ConvolveTransposed>("conv_transpose2d"));

}  // namespace
}  // namespace keyway::cpu
