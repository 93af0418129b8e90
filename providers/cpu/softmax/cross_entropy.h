// Cross-entropy, straight from the logits, and its gradients. Nothing the size of the logits is
// made.
#pragma once

#include <algorithm>
#include <cinttypes>
#include <cmath>

#include "cpu/reduce/fold.h"
#include "cpu/simd/convert.h"
#include "cpu/softmax/distributions.h"
#include "keyway/cpp/scalar.hpp"

namespace keyway::cpu::reduction {

enum class LossReduction { kMean, kSum, kNone };

class Targets {
 public:
  explicit Targets(kw::Call call)
      : targets_(call.input(1)), ignore_index_(call.attr(1).integer()) {}

  int64_t operator[](int64_t row) const {
    return kw::LoadInteger(targets_.dtype(),
                           targets_.data() + row * KW_BLOCK_BYTES(targets_.dtype()));
  }
  bool ignored(int64_t row) const { return (*this)[row] == ignore_index_; }
  bool ignored(const Batch& batch) const {
    for (int64_t r = 0; r < batch.count; ++r) {
      if (!ignored(batch.position + r)) return false;
    }
    return true;
  }

  // Checks every target, and finds what the sum of the rows' losses is divided by.
  kw_status Check(kw::Call call, double& divisor) const {
    const int64_t classes = call.input(0).dim(-1), rows = targets_.numel();
    int64_t kept = 0;
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t target = (*this)[row];
      if (target == ignore_index_) continue;
      if (target < 0 || target >= classes) {
        return call.Fail(KW_OUT_OF_RANGE,
                         "target %" PRId64 " of row %" PRId64 " is outside [0, %" PRId64
                         ") and is not ignore_index",
                         target, row, classes);
      }
      ++kept;
    }
    divisor = call.attr(0).choice<LossReduction>() == LossReduction::kMean
                  ? static_cast<double>(kept)
                  : 1;
    return KW_OK;
  }

 private:
  kw::Tensor targets_;
  int64_t ignore_index_;
};

inline int64_t RowCount(kw::Tensor logits) {
  int64_t rows = 1;
  for (int axis = 0; axis + 1 < logits.rank(); ++axis) rows *= logits.dim(axis);
  return rows;
}

struct RowLosses {
  RowLosses(kw::Call call, kw::Workspace& workspace)
      : rows(RowCount(call.input(0))), losses(workspace.Take<double>(rows)) {}

  void WriteTotal(kw::Tensor loss, double divisor) const {
    const double total = SumRun(losses, rows) / divisor;
    Narrow(&total, loss.dtype(), loss.data(), 1);
  }

  int64_t rows;
  double* losses;
};

inline kw_status CrossEntropy(kw::Call call, RowLosses scratch) {
  const kw::Tensor logits = call.input(0), loss = call.output();
  const Targets targets(call);
  double divisor = 1;
  if (const kw_status status = targets.Check(call, divisor); status != KW_OK) return status;

  ForAllBatches(call, Loop::OverRows({logits}), logits.dim(-1), kSoftmaxNanoseconds,
                [&](const Batch& batch, int) {
                  double* const losses = scratch.losses + batch.position;
                  std::fill_n(losses, batch.count, 0);
                  if (targets.ignored(batch)) return;
                  DispatchFloat(logits.dtype(), [&]<class S>() {
                    const Rows<const S> x = batch.rows<const S>(0);
                    Normalizers<Compute<S>> normalizers;
                    FindNormalizers(x, normalizers);
                    for (int64_t r = 0; r < x.count; ++r) {
                      if (targets.ignored(batch.position + r)) continue;
                      const double logit = ToCompute(x[r][targets[batch.position + r]]);
                      losses[r] = (normalizers.max[r] - logit) + std::log(normalizers.sum[r]);
                    }
                  });
                });

  if (call.attr(0).choice<LossReduction>() == LossReduction::kNone) {
    Narrow(scratch.losses, loss.dtype(), loss.data(), scratch.rows);
  } else {
    scratch.WriteTotal(loss, divisor);
  }
  return KW_OK;
}

// `dloss` has the gradient of row r at r * dloss_stride.
template <class S, class T = Compute<S>>
void GradientRows(const Batch& batch, const Targets& targets, const T* dloss, int64_t dloss_stride,
                  double divisor, Rows<T> kept) {
  const Rows<S> dx = batch.rows<S>(0);
  const Rows<const S> x = batch.rows<const S>(1);
  const auto clear = [&](int64_t r) { std::fill_n(dx[r], dx.length, S{}); };
  if (targets.ignored(batch)) {
    for (int64_t r = 0; r < x.count; ++r) clear(r);
    return;
  }
  T chosen[kBatchRows] = {};  // Read first, since the gradient may overwrite the logits.
  for (int64_t r = 0, row = batch.position; r < x.count; ++r, ++row) {
    if (!targets.ignored(row)) chosen[r] = ToCompute(x[r][targets[row]]);
  }
  const Exponentials<S> e(x, kept);
  for (int64_t r = 0, row = batch.position; r < x.count; ++r, ++row) {
    if (targets.ignored(row)) {
      clear(r);
      continue;
    }
    const auto factor = static_cast<T>(dloss[row * dloss_stride] / (divisor * e.sum[r]));
    e.WriteScaled(r, dx[r], factor);
    dx[r][targets[row]] = ToStorage<S>((std::exp(chosen[r] - e.max[r]) - e.sum[r]) * factor);
  }
}

inline kw_status CrossEntropyBackward(kw::Call call, const ExpScratch& scratch) {
  const kw::Tensor logits = call.input(0);
  const Targets targets(call);
  double divisor = 1;
  if (const kw_status status = targets.Check(call, divisor); status != KW_OK) return status;

  const int64_t dloss_stride = call.attr(0).choice<LossReduction>() == LossReduction::kNone ? 1 : 0;
  ForAllBatches(call, Loop::OverRows({call.output(), logits}), logits.dim(-1), kSoftmaxNanoseconds,
                [&](const Batch& batch, int worker) {
                  DispatchFloat(logits.dtype(), [&]<class S>() {
                    GradientRows<S>(batch, targets, call.input(2).data<Compute<S>>(), dloss_stride,
                                    divisor, scratch.For(batch.rows<S>(0), worker));
                  });
                });
  return KW_OK;
}

inline void SoftCrossEntropy(kw::Call call, RowLosses scratch) {
  const kw::Tensor logits = call.input(0);
  ForAllBatches(
      call, Loop::OverRows({logits, call.input(1)}), logits.dim(-1), kSoftmaxNanoseconds,
      [&](const Batch& batch, int) {
        Dispatch<float, BF16, F16>(logits.dtype(), [&]<class S>() {
          const Rows<const S> x = batch.rows<const S>(0), p = batch.rows<const S>(1);
          Normalizers<float> normalizers;
          FindNormalizers(x, normalizers);
          for (int64_t r = 0; r < x.count; ++r) {
            const Vec<S> max = Splat(normalizers.max[r]), log = Splat(std::log(normalizers.sum[r]));
            const auto step = [=](Vec<S> sum, int64_t i, auto part) KEYWAY_INLINE {
              return hn::MulAdd(Load(p[r] + i, part), Keep(max - Load(x[r] + i, part) + log, part),
                                sum);
            };
            scratch.losses[batch.position + r] = SumOf(Fold<S, 2>(x.length, Splat(0.0F), step));
          }
        });
      });
  scratch.WriteTotal(call.output(), static_cast<double>(scratch.rows));
}

inline void SoftCrossEntropyBackward(kw::Call call, const ExpScratch& scratch) {
  const kw::Tensor logits = call.input(0);
  const Loop rows = Loop::OverRows({call.output(), logits, call.input(1)});
  const float factor = *call.input(2).data<float>() / static_cast<float>(rows.size());
  ForAllBatches(call, rows, logits.dim(-1), kSoftmaxNanoseconds,
                [&](const Batch& batch, int worker) {
                  Dispatch<float, BF16, F16>(logits.dtype(), [&]<class S>() {
                    const Rows<S> dx = batch.rows<S>(0);
                    const Exponentials<S> e(batch.rows<const S>(1), scratch.For(dx, worker));
                    for (int64_t r = 0; r < dx.count; ++r) {
                      const S* const p = batch.rows<const S>(2)[r];
                      const Vec<S> inverse = Splat(1 / e.sum[r]), scale = Splat(factor);
                      e.Write(r, dx[r], [=](Vec<S> exp, int64_t i, auto part) KEYWAY_INLINE {
                        return hn::MulSub(exp, inverse, Load(p + i, part)) * scale;
                      });
                    }
                  });
                });
}

}  // namespace keyway::cpu::reduction
