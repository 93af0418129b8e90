// The right answer to a call, from the reference: its own kernel, or else the op's recipe in f64.
#pragma once

#include "evidence/inputs.h"
#include "loader/registry.h"

namespace keyway::host {

struct Expected {
  // In f64 where the op has such a key and an output may have an error.
  Operands values;
  // The same op on magnitudes, if an output's error is on that scale.
  Operands magnitudes;
  // What the reference claims of its own error.
  double epsilons = 0;
};

// Whether anything can judge kernels at this key. The error says why not.
Status CheckOracle(const Key& key, const Registry& registry);

// An error has the reference's own status, such as KW_OUT_OF_RANGE for a bad index.
Result<Expected> AskOracle(const Call& call, const Operands& inputs, const Registry& registry,
                           const Services& services);

}  // namespace keyway::host
