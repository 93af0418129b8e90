// What the recurrent ops share: one head's state, and the loop over heads.
#pragma once

#include <algorithm>
#include <cinttypes>
#include <cmath>

#include "keyway/cpp/workspace.hpp"
#include "reference/activation.h"
#include "reference/array.h"

namespace keyway::reference {

// A matrix of doubles, shaped like the last two axes of the op's second output.
class State {
 public:
  State(kw::Call call, kw::Workspace& workspace)
      : cols_(call.output(1).dim(-1)),
        size_(call.output(1).dim(-2) * cols_),
        values_(workspace.Take<double>(size_)) {}

  double& operator()(int64_t i, int64_t j) { return values_[i * cols_ + j]; }

  void Clear() { std::fill_n(values_, size_, 0); }

  // From and to the matrix at a leading index.
  template <class... Int>
  void Load(Array from, Int... index) {
    for (int64_t n = 0; n < size_; ++n) values_[n] = from(index..., n / cols_, n % cols_);
  }
  template <class... Int>
  void Store(Array to, Int... index) const {
    for (int64_t n = 0; n < size_; ++n) to(index..., n / cols_, n % cols_) = values_[n];
  }

  // Stores the state that has `tokens_left` still to come, if `to` has a slot for it.
  void Snapshot(Array to, int64_t tokens_left, int64_t b, int64_t h) const {
    if (tokens_left < to.dim(0)) Store(to, tokens_left, b, h);
  }

 private:
  int64_t cols_;
  int64_t size_;
  double* values_;
};

// Calls visit(b, h) for each sequence and head of `tokens`, which is [B, L, H, ...].
template <class Visit>
void ForEachHead(Array tokens, Visit visit) {
  for (int64_t b = 0; b < tokens.dim(0); ++b) {
    for (int64_t h = 0; h < tokens.dim(2); ++h) visit(b, h);
  }
}

// Fails unless each of `rows`, if it is present, names a row of `states`.
inline kw_status CheckRows(kw::Call call, const char* name, Array rows, Array states) {
  for (int64_t b = 0; rows && b < rows.dim(0); ++b) {
    const int64_t row = rows(b).integer();
    if (row >= 0 && row < states.dim(0)) continue;
    return call.Fail(KW_OUT_OF_RANGE,
                     "%s[%" PRId64 "] is %" PRId64 ", but there are %" PRId64 " states", name, b,
                     row, states.dim(0));
  }
  return KW_OK;
}

}  // namespace keyway::reference
