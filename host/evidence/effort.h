// Measures of how large a call is.
#pragma once

#include "contract/call.h"

namespace keyway::host {

// The value of a numeric expression for a call, or `fallback` if it is left out or has none.
double EvalOr(const Expr& expr, const Call& call, double fallback);

// The elements of all operands, and of the largest.
int64_t Elements(const Call& call);
int64_t LargestOperand(const Call& call);

// What checking a call against the reference costs, in multiply-adds of a few nanoseconds.
double Effort(const Call& call);

// Whether its work grows faster than its operands, as a matrix product's does.
inline bool OutgrowsOperands(const Call& call) {
  return Effort(call) > 24 * static_cast<double>(Elements(call));
}

}  // namespace keyway::host
