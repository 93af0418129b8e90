// What the reference's movement, creation, indexing and image ops share.
#pragma once

#include <algorithm>

#include "keyway/cpp/workspace.hpp"
#include "reference/array.h"

namespace keyway::reference {

// Stores a NUMBER attribute. An integer does not pass through a double on its way to an integer.
inline void SetNumber(const Array& array, Element element, kw::Attr number) {
  if (number.is_integer() && !kw::IsFloat(array.dtype())) {
    element.SetInteger(number.integer());
  } else {
    element = number.real();
  }
}

// Scratch for an op that scatters terms over its output: a double for each element.
class Totals {
 public:
  Totals(kw::Call call, kw::Workspace& workspace)
      : output_(call.output()), sums_(workspace.Take<double>(output_.numel())) {}

  double& operator[](const Index& index) const {
    int64_t place = 0;
    for (int axis = 0; axis < output_.rank(); ++axis)
      place = place * output_.dim(axis) + index[axis];
    return sums_[place];
  }

  void Clear() const { std::fill_n(sums_, output_.numel(), 0.0); }

  // Rounds each sum into the output.
  void Store() const {
    for (int64_t i = 0; i < output_.numel(); ++i) output_[i] = sums_[i];
  }

 private:
  Array output_;
  double* sums_;
};

}  // namespace keyway::reference
