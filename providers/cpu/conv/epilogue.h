// The last step of a convolution of channels-last images.
#pragma once

#include <cstdint>

#include "cpu/gemm/gemm.h"
#include "cpu/simd/vec.h"

namespace keyway::cpu {

// Adds the residual to sums that are complete, and applies the ReLU.
class Epilogue {
 public:
  // Of conv2d_nhwc.
  explicit Epilogue(kw::Call call) : Epilogue(call, call.attr(4).flag()) {}
  Epilogue(kw::Call call, bool relu)
      : y_(call.output().data<float>()),
        residual_(call.input(3).data<const float>()),
        least_(relu ? 0 : -kInfinity<float>) {}

  // `at` counts elements of y.
  template <class Extent>
  HWY_INLINE void Finish(Vec<float> sums, int64_t at, Extent part) const {
    if (residual_ != nullptr) sums += Load(residual_ + at, part);
    Store(AtLeast(sums, Splat(least_)), y_ + at, part);
  }

  // The same for rows of sums, which become `to`, a part of y.
  void Finish(int64_t rows, int64_t cols, const float* sums, int64_t stride,
              const Matrix& to) const {
    const Epilogue self = *this;  // Which no store can then change.
    for (int64_t row = 0; row < rows; ++row, sums += stride) {
      const int64_t first = to.From(row, 0).as<float>() - y_;
      Sweep<float>(cols, [=](int64_t i, auto part)
                             KEYWAY_INLINE { self.Finish(Load(sums + i, part), first + i, part); });
    }
  }

 private:
  float* y_;
  const float* residual_;
  float least_;
};

}  // namespace keyway::cpu
