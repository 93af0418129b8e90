// Describes each op's call to the direct convolution.
#include "cpu/conv/direct.h"

namespace keyway::cpu {
namespace {

// `x_pixel` and `y_pixel` are the bytes from one pixel to the next.
void LayOutAxes(DirectProblem& problem, const std::array<ConvAxis, 3>& axes, bool transposed,
                int64_t x_pixel, int64_t y_pixel) {
  for (int i = 2; i >= 0; --i) {
    problem.axes[i] = {axes[i], transposed, x_pixel, y_pixel};
    x_pixel *= axes[i].inputs;
    y_pixel *= axes[i].outputs;
  }
}

void StackImages(DirectProblem& problem) {
  problem.axes[0] = {{problem.volumes, problem.volumes}, false, problem.x.image, problem.y.image};
  problem.volumes = 1;
}

}  // namespace

DirectProblem DirectProblem::ChannelsFirst(kw::Call call, bool transposed) {
  Convolution conv(call);
  const int64_t size = KW_BLOCK_BYTES(call.output().dtype()), taps = conv.taps() * size;
  const int64_t x_plane = conv.inputs() * size, y_plane = conv.outputs() * size;
  DirectProblem problem{.dtype = call.output().dtype(),
                        .volumes = conv.images,
                        .groups = conv.groups,
                        .channels = conv.channels,
                        .filters = conv.filters,
                        .x = {conv.groups * conv.channels * x_plane, x_plane},
                        .w = {.group = conv.filters * conv.channels * taps,
                              .filter = transposed ? taps : conv.channels * taps,
                              .channel = transposed ? conv.filters * taps : taps,
                              .tap = size},
                        .y = {conv.groups * conv.filters * y_plane, y_plane},
                        .bias = conv.bias};
  // One long row is copied with fewer ragged ends.
  if (conv.pointwise()) conv.axes = {ConvAxis(), ConvAxis(), {conv.inputs(), conv.outputs()}};
  LayOutAxes(problem, conv.axes, transposed, size, size);
  if (call.output().rank() == 4) StackImages(problem);
  return problem;
}

DirectProblem DirectProblem::ChannelsLast(kw::Call call) {
  constexpr int64_t kSize = sizeof(float);
  const kw::Tensor x = call.input(0), w = call.input(1), y = call.output();
  const int64_t groups = call.attr(3).integer(), filters = w.dim(3) / groups;
  const int64_t x_pixel = x.dim(3) * kSize, y_pixel = y.dim(3) * kSize;
  DirectProblem problem{.dtype = KW_F32,
                        .volumes = x.dim(0),
                        .groups = groups,
                        .channels = w.dim(2),
                        .filters = filters,
                        .x = {x.dim(1) * x.dim(2) * x_pixel, kSize},
                        .w = {filters * kSize, kSize, y_pixel, w.dim(2) * y_pixel},
                        .y = {y.dim(1) * y.dim(2) * y_pixel, kSize},
                        .bias = call.input(2),
                        .has_epilogue = true};
  const auto axis = [&](int i) {
    return ConvAxis{x.dim(1 + i),           y.dim(1 + i),           w.dim(i),
                    call.attr(0).ints()[i], call.attr(1).ints()[i], call.attr(2).ints()[i]};
  };
  LayOutAxes(problem, {ConvAxis(), axis(0), axis(1)}, false, x_pixel, y_pixel);
  StackImages(problem);
  return problem;
}

}  // namespace keyway::cpu
