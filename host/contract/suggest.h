// Finds the smallest change that makes a wrong call right.
#pragma once

#include <string>

#include "contract/call.h"

namespace keyway::host {

// "; the nearest valid choice is axis=1", or nothing if changing one number does not mend the call.
// `call` is the request as far as it was bound: it has its attributes.
std::string SuggestValidCall(const Request& request, const Call& call, const DTypes& dtypes);

}  // namespace keyway::host
