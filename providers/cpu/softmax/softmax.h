// softmax and log_softmax along the last axis, and their gradients.
#pragma once

#include "cpu/reduce/fold.h"
#include "cpu/softmax/distributions.h"

namespace keyway::cpu::reduction {

// Calls visit.operator()<S>(batch, worker) over the rows of the output and of `inputs`.
template <class Visit, class... Inputs>
void ForRows(kw::Call call, const Visit& visit, Inputs... inputs) {
  const kw::Tensor y = call.output();
  ForAllBatches(call, Loop::OverRows({y, call.input(inputs)...}), y.dim(-1), kSoftmaxNanoseconds,
                [&](const Batch& batch, int worker) {
                  DispatchFloat(y.dtype(),
                                [&]<class S>() { visit.template operator()<S>(batch, worker); });
                });
}

inline void Softmax(kw::Call call, const ExpScratch& scratch) {
  const auto rows = [&]<class S>(const Batch& batch, int worker) {
    const Rows<S> y = batch.rows<S>(0);
    const Exponentials<S> e(batch.rows<const S>(1), scratch.For(y, worker));
    for (int64_t r = 0; r < y.count; ++r) e.WriteScaled(r, y[r], 1 / e.sum[r]);
  };
  ForRows(call, rows, 0);
}

inline void LogSoftmax(kw::Call call) {
  const auto rows = []<class S>(const Batch& batch, int) {
    using T = Compute<S>;
    const Rows<S> y = batch.rows<S>(0);
    const Rows<const S> x = batch.rows<const S>(1);
    Normalizers<T> normalizers{};
    FindNormalizers(x, normalizers);
    T logs[kBatchRows];
    for (int64_t r = 0; r < x.count; r += kLanes<T>)
      Store(Log(Load(normalizers.sum + r)), logs + r);
    for (int64_t r = 0; r < x.count; ++r) {
      // One after the other: a large maximum would round the logarithm away.
      const Vec<T> max = Splat(normalizers.max[r]), log = Splat(logs[r]);
      Sweep<T>(x.length, [=](int64_t i, auto part) KEYWAY_INLINE {
        Store(Load(x[r] + i, part) - max - log, y[r] + i, part);
      });
    }
  };
  ForRows(call, rows, 0);
}

template <bool kLog>
void SoftmaxBackward(kw::Call call) {
  const auto rows = []<class S>(const Batch& batch, int) {
    using T = Compute<S>;
    const Rows<S> dx = batch.rows<S>(0);
    const Rows<const S> y = batch.rows<const S>(1), dy = batch.rows<const S>(2);
    T sums[kBatchRows];
    for (int64_t r = 0; r < y.count; ++r) {
      sums[r] = SumOf(
          Fold<T, 2>(y.length, Splat<T>(0), [=](Vec<T> sum, int64_t i, auto part) KEYWAY_INLINE {
            const Vec<T> g = Load(dy[r] + i, part);
            return kLog ? sum + g : hn::MulAdd(Load(y[r] + i, part), g, sum);
          }));
    }
    for (int64_t r = 0; r < y.count; ++r) {
      Sweep<T>(y.length, [=, sum = Splat(sums[r])](int64_t i, auto part) KEYWAY_INLINE {
        dy.PrefetchNext(r, i);
        const Vec<T> out = Load(y[r] + i, part), g = Load(dy[r] + i, part);
        if constexpr (kLog) {
          Store(hn::NegMulAdd(Exp(out), sum, g), dx[r] + i, part);
        } else {
          Store(out * (g - sum), dx[r] + i, part);
        }
      });
    }
  };
  ForRows(call, rows, 0, 1);
}

}  // namespace keyway::cpu::reduction
