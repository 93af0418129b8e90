// The geometry of a convolution, seen as a product of filters with a matrix of patches. That matrix
// has a row for each input channel and tap, and a column for each output position.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "keyway/cpp/call.hpp"

namespace keyway {

// One spatial axis. Tap t of output o reads input o * stride + t * dilation - padding.
struct ConvAxis {
  struct Range {
    int64_t begin;
    int64_t end;
  };

  int64_t Offset(int64_t tap) const { return tap * dilation - padding; }

  // Those o below `count` for which o * stride + offset is an input, and not padding.
  Range Inside(int64_t offset, int64_t count) const {
    const auto first_from = [&](int64_t input) {
      const int64_t distance = input - offset;
      if (distance <= 0) return int64_t{0};
      return std::min(count, stride == 1 ? distance : (distance - 1) / stride + 1);
    };
    return {first_from(0), first_from(inputs)};
  }

  int64_t inputs = 1;
  int64_t outputs = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
};

// An image is a volume of depth one.
struct Convolution {
  // Of a call of conv2d, conv_transpose2d or conv3d, whose tensors are contiguous.
  explicit Convolution(kw::Call call) {
    const kw::Tensor x = call.input(0), w = call.input(1), y = call.output();
    const int rank = x.rank() - 2;
    if (rank == 2) {
      groups = call.attr(3).integer();
      bias = call.input(2);
    }
    images = x.dim(0);
    channels = x.dim(1) / groups;
    filters = y.dim(1) / groups;
    for (int i = 0; i < rank; ++i) {
      axes[3 - rank + i] = {x.dim(2 + i),           y.dim(2 + i),           w.dim(2 + i),
                            call.attr(0).ints()[i], call.attr(1).ints()[i], call.attr(2).ints()[i]};
    }
  }

  int64_t inputs() const { return axes[0].inputs * axes[1].inputs * axes[2].inputs; }
  int64_t outputs() const { return axes[0].outputs * axes[1].outputs * axes[2].outputs; }
  int64_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }

  // Whether the matrix of patches is the input itself.
  bool pointwise() const {
    return std::ranges::all_of(axes, [](const ConvAxis& axis) {
      return axis.taps == 1 && axis.stride == 1 && axis.padding == 0 && axis.inputs == axis.outputs;
    });
  }

  // The inputs from one element of a run to the next.
  int64_t step() const { return std::min(axes[2].stride, axes[2].inputs); }

  static constexpr int64_t kPadding = -1;

  // Covers `count` columns of one tap's row of patches, from column `first`, with calls of
  // visit(column - first, length, input). `input` is where in a channel the run starts, or
  // kPadding.
  template <class Visit>
  void ForEachRun(int64_t tap, int64_t first, int64_t count, Visit visit) const {
    const auto& [depth, height, width] = axes;
    const int64_t z_offset = depth.Offset(tap / width.taps / height.taps);
    const int64_t y_offset = height.Offset(tap / width.taps % height.taps);
    const int64_t x_offset = width.Offset(tap % width.taps);
    const ConvAxis::Range inside = width.Inside(x_offset, width.outputs);
    int64_t z = first / width.outputs / height.outputs;
    int64_t y = first / width.outputs % height.outputs;
    for (int64_t x = first % width.outputs, done = 0; done < count; x = 0) {
      const int64_t end = std::min(width.outputs, x + count - done);
      const int64_t in_z = z * depth.stride + z_offset;
      const int64_t in_y = y * height.stride + y_offset;
      const bool real = in_z >= 0 && in_z < depth.inputs && in_y >= 0 && in_y < height.inputs;
      const int64_t from = real ? std::clamp(inside.begin, x, end) : end;
      const int64_t to = std::clamp(inside.end, from, end);
      if (x < from) visit(done, from - x, kPadding);
      if (from < to) {
        const int64_t row = (in_z * height.inputs + in_y) * width.inputs;
        visit(done + from - x, to - from, row + from * width.stride + x_offset);
      }
      if (to < end) visit(done + to - x, end - to, kPadding);
      done += end - x;
      if (++y == height.outputs) y = 0, ++z;
    }
  }

  int64_t images;
  int64_t groups = 1;
  // In each group.
  int64_t channels;
  int64_t filters;
  std::array<ConvAxis, 3> axes;
  kw::Tensor bias;
};

}  // namespace keyway
