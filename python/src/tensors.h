// Torch tensors, through DLPack's table of C functions. Nothing here imports or links PyTorch.
#pragma once

#include "arrays.h"

namespace keyway::python {

bool IsTensor(nb::handle object);
kw_tensor ViewOfTensor(nb::handle tensor, Access access, Role role);

// As NewArray(), from PyTorch's allocator.
nb::object NewTensor(kw_tensor& tensor);

// Raises if autograd is recording the uses of this operand, since it would miss this one.
void RefuseTracked(nb::handle operand, Role role);

// The queue on which PyTorch is putting its work for that device. Null for the CPU.
void* CurrentStream(kw_device device);

}  // namespace keyway::python
