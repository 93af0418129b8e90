// Softmax with a scale, an additive mask, ALiBi slopes and sinks.
#pragma once

#include <bit>
#include <cmath>

#include "cpu/softmax/distributions.h"

namespace keyway::cpu::reduction {

// A batch of logits in f32, for each worker.
struct LogitScratch {
  LogitScratch(kw::Call call, kw::Workspace& workspace)
      : logits(workspace.TakePerWorker<float>(std::max(call.input(0).dim(-1), kBatchElements))) {}

  kw::PerWorker<float> logits;
};

// What masked_softmax adds to the logits of each row, from any first one.
class Biases {
 public:
  Biases(kw::Call call, int64_t row)
      : mask_(call.input(1)),
        sinks_(call.input(2)),
        max_bias_(call.attr(1).real()),
        heads_(call.input(0).dim(1)),
        queries_(call.input(0).dim(2)),
        query_(row % queries_),
        plane_(row / queries_) {
    EnterPlane();
  }

  template <class S>
  const S* mask() const {
    return mask_ ? reinterpret_cast<const S*>(mask_plane_ + query_ * mask_.stride(-2)) : nullptr;
  }
  float slope() const { return slope_; }
  template <class S>
  float sink() const {
    return sinks_ ? ToCompute(*sinks_.at<S>(head_)) : -kInfinity<float>;
  }

  void Next() {
    if (++query_ < queries_) return;
    query_ = 0;
    ++plane_;
    EnterPlane();
  }

 private:
  void EnterPlane() {
    head_ = plane_ % heads_;
    if (!mask_) return;
    mask_plane_ = mask_.data();
    if (mask_.rank() > 3) mask_plane_ += plane_ / heads_ % mask_.dim(-4) * mask_.stride(-4);
    if (mask_.rank() > 2) mask_plane_ += head_ % mask_.dim(-3) * mask_.stride(-3);
    if (max_bias_ == 0) return;
    const auto p = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(heads_)));
    const int64_t half_steps = head_ < p ? 2 * (head_ + 1) : 2 * (head_ - p) + 1;
    slope_ = static_cast<float>(std::exp2(-max_bias_ * half_steps / (2 * p)));
  }

  kw::Tensor mask_, sinks_;
  double max_bias_;
  int64_t heads_, queries_, query_, plane_, head_ = 0;
  const std::byte* mask_plane_ = nullptr;
  float slope_ = 1;
};

template <class S>
void MaskedRows(const Batch& batch, float scale, Biases& biases, float* scratch) {
  const Rows<S> y = batch.rows<S>(0);
  const Rows<const S> x = batch.rows<const S>(1);
  const Rows<float> z{scratch, x.length, x.count, x.length};
  float sinks[kBatchRows];
  for (int64_t r = 0; r < x.count; ++r, biases.Next()) {
    sinks[r] = biases.sink<S>();
    const S* const mask = biases.mask<S>();
    Sweep<S>(x.length, [=, slope = Splat(biases.slope())](int64_t i, auto part) KEYWAY_INLINE {
      const Vec<S> scaled = Load(x[r] + i, part) * Splat(scale);
      Store(mask ? hn::MulAdd(Load(mask + i, part), slope, scaled) : scaled, z[r] + i, part);
    });
  }
  Normalizers<float> normalizers;
  Exponentiate<float>({z.first, z.stride, z.count, z.length}, z, normalizers);
  for (int64_t r = 0; r < x.count; ++r) {
    double total = normalizers.sum[r];
    if (total != 0 && sinks[r] != -kInfinity<float>)
      total += std::exp(double{sinks[r]} - normalizers.max[r]);
    const Vec<S> factor = Splat(total == 0 ? 0 : static_cast<float>(1 / total));
    Sweep<S>(x.length, [=](int64_t i, auto part) KEYWAY_INLINE {
      x.PrefetchNext(r, i);
      Store(Load(z[r] + i, part) * factor, y[r] + i, part);
    });
  }
}

inline void MaskedSoftmax(kw::Call call, LogitScratch scratch) {
  const kw::Tensor x = call.input(0);
  const Loop rows = Loop::OverRows({call.output(), x});
  const auto scale = static_cast<float>(call.attr(0).real());
  call.ForRanges(rows.size(), RowGrain(x.dim(3), kSoftmaxNanoseconds),
                 [&](int64_t begin, int64_t end, int worker) HWY_NOINLINE {
                   Biases biases(call, begin);
                   ForBatches(rows, x.dim(3), begin, end, [&](const Batch& batch) {
                     Dispatch<float, BF16, F16>(x.dtype(), [&]<class S>() {
                       MaskedRows<S>(batch, scale, biases, scratch.logits[worker]);
                     });
                   });
                 });
}

}  // namespace keyway::cpu::reduction
