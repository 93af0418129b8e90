// Convolutions: each output is the dot product of a filter with the patch of x that it covers.
#include "common/registry.h"
#include "reference/array.h"
#include "reference/dot.h"

namespace keyway::reference {
namespace {

// Each filter is ordered as the patch is.
struct Buffers {
  Buffers(kw::Call call, kw::Workspace& workspace)
      : filters(workspace.Take<double>(call.input(1).numel())),
        patch(workspace.Take<double>(call.input(1).numel())) {}

  double* filters;
  double* patch;
};

// What distinguishes the three ops.
struct Form {
  Array bias;
  int64_t groups;
  bool transposed;
};

// The coordinate in x that a tap joins to a coordinate in y, or -1 if there is none.
int64_t Source(kw::Call call, bool transposed, int axis, int64_t out, int64_t tap) {
  const int64_t stride = call.attr(0).ints()[axis];
  const int64_t offset = tap * call.attr(2).ints()[axis] - call.attr(1).ints()[axis];
  if (transposed && (out - offset) % stride != 0) return -1;
  const int64_t in = transposed ? (out - offset) / stride : out * stride + offset;
  return in >= 0 && in < call.input(0).dim(2 + axis) ? in : -1;
}

void Convolve(kw::Call call, Buffers buffers, const Form& form) {
  const Array x = call.input(0), w = call.input(1), y = call.output();
  const int64_t inputs = x.dim(1) / form.groups, outputs = y.dim(1) / form.groups;
  const int64_t length = w.numel() / y.dim(1);
  const int64_t taps = inputs == 0 ? 0 : length / inputs;
  for (int64_t i = 0; i < w.numel(); ++i) {
    const int64_t o = i / length, c = i % length / taps;
    const int64_t swapped = ((o / outputs * inputs + c) * outputs + o % outputs) * taps + i % taps;
    buffers.filters[i] = w[form.transposed ? swapped : i];
  }

  // One patch for each image, group and position.
  Index patches{y.dim(0), form.groups};
  std::ranges::copy(y.dims().subspan(2), patches.begin() + 2);
  ForEachIndex(std::span(patches).first(y.rank()), [&](Index out) {
    const int64_t group = out[1];
    int64_t tap = 0;
    ForEachIndex(w.dims().subspan(2), [&](const Index& position) {
      Index in = out;
      bool inside = true;
      for (int axis = 0; axis + 2 < x.rank(); ++axis) {
        in[2 + axis] = Source(call, form.transposed, axis, out[2 + axis], position[axis]);
        inside = inside && in[2 + axis] >= 0;
      }
      for (int64_t c = 0; c < inputs; ++c) {
        in[1] = group * inputs + c;
        buffers.patch[c * taps + tap] = inside ? double{x[in]} : 0;
      }
      ++tap;
    });
    for (int64_t o = group * outputs; o < (group + 1) * outputs; ++o) {
      out[1] = o;
      y[out] = Dot(buffers.filters + o * length, buffers.patch, length) +
               (form.bias ? double{form.bias[o]} : 0);
    }
  });
}

template <bool kTransposed>
void Conv2d(kw::Call call, Buffers buffers) {
  Convolve(call, buffers, {call.input(2), call.attr(3).integer(), kTransposed});
}

void Conv3d(kw::Call call, Buffers buffers) { Convolve(call, buffers, {kw::Tensor(), 1, false}); }

// conv2d_nhwc_winograd is conv2d_nhwc with just its `padding` and `relu`.
template <bool kPlain>
void Conv2dNhwc(kw::Call call, Buffers buffers) {
  const Array x = call.input(0), w = call.input(1), bias = call.input(2), residual = call.input(3);
  const Array y = call.output();
  const int64_t groups = kPlain ? 1 : call.attr(3).integer();
  const bool relu = call.attr(kPlain ? 1 : 4).flag();
  const int64_t inputs = w.dim(2), outputs = w.dim(3) / groups, length = w.rows();
  for (int64_t i = 0; i < w.numel(); ++i)
    buffers.filters[i] = w[i % length * w.dim(3) + i / length];

  const auto source = [&](int axis, int64_t out, int64_t tap) {
    const int64_t stride = kPlain ? 1 : call.attr(0).ints()[axis];
    const int64_t dilation = kPlain ? 1 : call.attr(2).ints()[axis];
    return out * stride + tap * dilation - call.attr(kPlain ? 0 : 1).ints()[axis];
  };
  ForEachIndex(std::array{y.dim(0), y.dim(1), y.dim(2), groups}, [&](Index out) {
    const int64_t group = out[3];
    double* patch = buffers.patch;
    ForEachIndex(w.dims().first(2), [&](const Index& tap) {
      const int64_t row = source(0, out[1], tap[0]), col = source(1, out[2], tap[1]);
      const bool inside = row >= 0 && row < x.dim(1) && col >= 0 && col < x.dim(2);
      for (int64_t c = group * inputs; c < (group + 1) * inputs; ++c)
        *patch++ = inside ? double{x(out[0], row, col, c)} : 0;
    });
    for (out[3] = group * outputs; out[3] < (group + 1) * outputs; ++out[3]) {
      const double sum = Dot(buffers.filters + out[3] * length, buffers.patch, length) +
                         (bias ? double{bias[out[3]]} : 0) + (residual ? double{residual[out]} : 0);
      y[out] = relu && sum < 0 ? 0 : sum;
    }
  });
}

KEYWAY_KERNELS(kw::Kernel<Conv2d<false>>("conv2d"), kw::Kernel<Conv2d<true>>("conv_transpose2d"),
               kw::Kernel<Conv3d>("conv3d"), kw::Kernel<Conv2dNhwc<false>>("conv2d_nhwc"),
               kw::Kernel<Conv2dNhwc<true>>("conv2d_nhwc_winograd"));

}  // namespace
}  // namespace keyway::reference
