// Where a call lies among the calls at its key, so that a timing can stand for those near it.
#pragma once

#include <string>
#include <vector>

#include "contract/call.h"

namespace keyway::host {

struct ShapeClass {
  static ShapeClass Of(const Call& call);

  // The Euclidean distance between the base-2 logarithms of the lengths. It is infinite if the
  // layouts differ.
  double DistanceTo(const ShapeClass& other) const;

  // A letter for each input, in upper case for a constant, and then "@" if they are on a device.
  std::string layouts;
  // One for each entry of each input's pattern, and one for each output.
  std::vector<int64_t> lengths;
};

}  // namespace keyway::host
