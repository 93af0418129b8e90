// One row of an operand, along its last axis, and the sums that references take over rows.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "reference/array.h"

namespace keyway::reference {

// Totals are wider than double, so that a plain loop is still the judge of a pairwise f64 sum, and
// squares neither overflow nor vanish.
using Total = long double;

// term(0) + ... + term(count - 1)
template <class Term>
Total Sum(int64_t count, Term term) {
  Total total = 0;
  for (int64_t i = 0; i < count; ++i) total += term(i);
  return total;
}

class Row {
 public:
  Row(Array array, int64_t row) : Row(array, row * array.dim(-1), array.dim(-1)) {}
  // Any run of elements.
  Row(Array array, int64_t first, int64_t size) : array_(array), first_(first), size_(size) {}

  int64_t size() const { return size_; }
  Element operator[](int64_t i) const { return array_[first_ + i]; }

 private:
  Array array_;
  int64_t first_, size_;
};

// The softmax of logit(0), ..., logit(count - 1), as a function of one logit.
class Distribution {
 public:
  template <class Logit>
  Distribution(int64_t count, Logit logit) {
    for (int64_t i = 0; i < count; ++i) max_ = std::fmax(max_, logit(i));
    total_ = Sum(count, [&](int64_t i) { return std::exp(logit(i) - max_); });
  }
  explicit Distribution(Row x) : Distribution(x.size(), [&](int64_t i) { return x[i]; }) {}

  double Probability(double logit) const { return std::exp(logit - max_) / total_; }
  double LogProbability(double logit) const { return logit - max_ - std::log(total_); }

 private:
  double max_ = -std::numeric_limits<double>::infinity();
  double total_;
};

}  // namespace keyway::reference
