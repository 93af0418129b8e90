// keyway._core: the compiled half of the package, over libkeyway's C API.
#include "module.h"

#include "arrays.h"

NB_MODULE(_core, module) {
  using namespace keyway::python;
  // PyTorch's registries hold ops and programs until the process ends.
  nb::set_leak_warnings(false);
  BindHost(module);
  BindArrays(module);
  BindOp(module);
  BindGraph(module);
}
