// Copies between tensors wherever they are.
#pragma once

#include "dispatch/dispatcher.h"

namespace keyway::host {

// As kw_copy() has it, for tensors that are already known to have one dtype and shape.
Status Transfer(const Dispatcher& host, const kw_tensor& from, const kw_tensor& to, void* stream);

}  // namespace keyway::host
