// Cross-entropy, straight from the logits, and its gradients.
#include <cinttypes>

#include "common/registry.h"
#include "reference/row.h"

namespace keyway::reference {
namespace {

enum class Reduction { kMean, kSum, kNone };

class Targets {
 public:
  explicit Targets(kw::Call call) : call_(call), targets_(call.input(1)) {}

  int64_t rows() const { return targets_.numel(); }
  int64_t operator[](int64_t row) const { return targets_[row].integer(); }
  bool ignored(int64_t row) const { return (*this)[row] == call_.attr(1).integer(); }
  double kept() const {
    return Sum(rows(), [&](int64_t row) { return ignored(row) ? 0 : 1; });
  }

  kw_status Check() const {
    const int64_t classes = call_.input(0).dim(-1);
    for (int64_t row = 0; row < rows(); ++row) {
      const int64_t target = (*this)[row];
      if (ignored(row) || (target >= 0 && target < classes)) continue;
      return call_.Fail(KW_OUT_OF_RANGE,
                        "target %" PRId64 " of row %" PRId64 " is outside [0, %" PRId64
                        ") and is not ignore_index",
                        target, row, classes);
    }
    return KW_OK;
  }

 private:
  kw::Call call_;
  Array targets_;
};

kw_status CrossEntropy(kw::Call call) {
  const Targets targets(call);
  if (const kw_status status = targets.Check(); status != KW_OK) return status;
  const Array loss = call.output();
  const auto row_loss = [&](int64_t row) {
    const Row logits(call.input(0), row);
    return targets.ignored(row) ? 0 : -Distribution(logits).LogProbability(logits[targets[row]]);
  };
  const auto reduction = call.attr(0).choice<Reduction>();
  if (reduction == Reduction::kNone) {
    for (int64_t row = 0; row < targets.rows(); ++row) loss[row] = row_loss(row);
  } else {
    const double divisor = reduction == Reduction::kMean ? targets.kept() : 1;
    loss[0] = static_cast<double>(Sum(targets.rows(), row_loss) / divisor);
  }
  return KW_OK;
}

kw_status CrossEntropyBackward(kw::Call call) {
  const Targets targets(call);
  if (const kw_status status = targets.Check(); status != KW_OK) return status;
  const Array dloss = call.input(2);
  const auto reduction = call.attr(0).choice<Reduction>();
  const double divisor = reduction == Reduction::kMean ? targets.kept() : 1;
  for (int64_t row = 0; row < targets.rows(); ++row) {
    const Row logits(call.input(0), row), dlogits(call.output(), row);
    const Distribution softmax(logits);
    const double factor = dloss[reduction == Reduction::kNone ? row : 0] / divisor;
    for (int64_t i = 0; i < logits.size(); ++i) {
      const double onehot = i == targets[row] ? 1 : 0;
      dlogits[i] = targets.ignored(row) ? 0 : (softmax.Probability(logits[i]) - onehot) * factor;
    }
  }
  return KW_OK;
}

void SoftCrossEntropy(kw::Call call) {
  const int64_t rows = Array(call.input(0)).rows();
  const Total total = Sum(rows, [&](int64_t row) {
    const Row logits(call.input(0), row), p(call.input(1), row);
    const Distribution softmax(logits);
    return -Sum(p.size(), [&](int64_t i) { return p[i] * softmax.LogProbability(logits[i]); });
  });
  Array(call.output())[0] = static_cast<double>(total / rows);
}

void SoftCrossEntropyBackward(kw::Call call) {
  const int64_t rows = Array(call.input(0)).rows();
  const double factor = Array(call.input(2))[0] / static_cast<double>(rows);
  for (int64_t row = 0; row < rows; ++row) {
    const Row logits(call.input(0), row), p(call.input(1), row), dlogits(call.output(), row);
    const Distribution softmax(logits);
    for (int64_t i = 0; i < p.size(); ++i) {
      dlogits[i] = (softmax.Probability(logits[i]) - p[i]) * factor;
    }
  }
}

KEYWAY_KERNELS(kw::Kernel<CrossEntropy>("softmax_cross_entropy"),
               kw::Kernel<CrossEntropyBackward>("softmax_cross_entropy_backward"),
               kw::Kernel<SoftCrossEntropy>("soft_cross_entropy"),
               kw::Kernel<SoftCrossEntropyBackward>("soft_cross_entropy_backward"));

}  // namespace
}  // namespace keyway::reference
