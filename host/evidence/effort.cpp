#include "evidence/effort.h"

#include <algorithm>
#include <functional>

namespace keyway::host {
namespace {

template <class Combine>
int64_t FoldSizes(const Call& call, Combine combine) {
  int64_t result = 0;
  for (const auto* tensors : {&call.inputs, &call.outputs}) {
    for (const kw_tensor& tensor : *tensors) {
      if (Present(tensor)) result = combine(result, kw_numel(&tensor));
    }
  }
  return result;
}

}  // namespace

double EvalOr(const Expr& expr, const Call& call, double fallback) {
  if (!expr) return fallback;
  const Result<Value> value = expr.Eval(call);
  return value ? value->real : fallback;
}

int64_t Elements(const Call& call) { return FoldSizes(call, std::plus()); }

int64_t LargestOperand(const Call& call) { return FoldSizes(call, std::ranges::max); }

double Effort(const Call& call) {
  // An element is made, widened, placed and compared, besides what the op does with it.
  constexpr double kPerElement = 8;
  return EvalOr(call.op->flops, call, 0) / 2 + kPerElement * static_cast<double>(Elements(call));
}

}  // namespace keyway::host
