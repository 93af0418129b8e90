// The parts of keyway._core that only Python uses. keyway/_core.pyi has their signatures.
#pragma once

#include "host.h"

namespace keyway::python {

void BindOp(nb::module_& module);
void BindGraph(nb::module_& module);

}  // namespace keyway::python
