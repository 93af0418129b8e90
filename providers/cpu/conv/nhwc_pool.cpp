// pool2d_nhwc: each vector of channels goes over its window.
#include <algorithm>

#include "common/registry.h"
#include "cpu/conv/nhwc.h"

namespace keyway::cpu {
namespace {

// `line` counts rows of y through all its images.
template <bool kMax>
void PoolLine(kw::Call call, int64_t line) {
  const kw::Tensor x = call.input(0), y = call.output();
  const auto kernel = call.attr(1).ints();
  const auto window = [&](int axis, int64_t out) {
    const int64_t start = out * call.attr(2).ints()[axis] - call.attr(3).ints()[axis];
    return std::pair(std::max<int64_t>(start, 0), std::min(start + kernel[axis], x.dim(1 + axis)));
  };
  const int64_t image = line / y.dim(1), channels = x.dim(3), row_stride = x.dim(2) * channels;
  const auto [top, bottom] = window(0, line % y.dim(1));
  for (int64_t col = 0; col < y.dim(2); ++col) {
    const auto [left, right] = window(1, col);
    const int64_t rows = bottom - top, cols = right - left;
    const auto divisor = call.attr(4).flag() ? static_cast<float>(kernel[0]) * kernel[1]
                                             : static_cast<float>(rows * cols);
    const float* const from = x.at<float>(image, top, left);
    float* const to = y.data<float>() + (line * y.dim(2) + col) * channels;
    Sweep<float>(channels, [=](int64_t c, auto part) KEYWAY_INLINE {
      const auto join = [](Vec<float> a, Vec<float> b) { return kMax ? Maximum(a, b) : a + b; };
      const auto of_row = [&](const float* row) KEYWAY_INLINE {
        Vec<float> total = Load(row, part);
        for (int64_t j = 1; j < cols; ++j) total = join(total, Load(row + j * channels, part));
        return total;
      };
      Vec<float> total = of_row(from + c);
      for (int64_t i = 1; i < rows; ++i) total = join(total, of_row(from + i * row_stride + c));
      Store(kMax ? total : total / Splat(divisor), to + c, part);
    });
  }
}

void PoolNhwc(kw::Call call) {
  const kw::Tensor y = call.output();
  const auto pool = call.attr(0).integer() == 0 ? PoolLine<true> : PoolLine<false>;
  call.ForRanges(y.dim(0) * y.dim(1), CeilDiv(kWindowTaskElements, y.dim(2) * y.dim(3)),
                 [&](int64_t begin, int64_t end, int) {
                   for (int64_t line = begin; line < end; ++line) pool(call, line);
                 });
}

KEYWAY_KERNELS(kw::Kernel<PoolNhwc>("pool2d_nhwc"));

}  // namespace
}  // namespace keyway::cpu
