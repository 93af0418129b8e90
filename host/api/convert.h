// From the C API's structs to the host's own types. Nothing here trusts what it is given.
#pragma once

#include <algorithm>
#include <cstring>

#include "dispatch/dispatcher.h"
#include "keyway/keyway.h"

namespace keyway::host {

// A copy of a growable struct, in which fields that the caller did not know are zero. Null gives
// all zeros.
template <class T>
T Widened(const T* given) {
  T whole{};
  if (given != nullptr)
    std::memcpy(&whole, given, std::min<size_t>(given->struct_size, sizeof whole));
  return whole;
}

inline const char* OrEmpty(const char* text) { return text != nullptr ? text : ""; }

Result<Policy> ToPolicy(const kw_policy* policy);
Result<HostOptions> ToHostOptions(const kw_host_options* options);
Result<Argument> ToArgument(const kw_attr* attr);
Result<std::vector<Argument>> ToArguments(const kw_attr* const* attrs, size_t count);
Result<kw_tensor> ToTensor(const kw_tensor* tensor);
Result<Request> ToRequest(const kw_request& request, const Catalogue& catalogue);

}  // namespace keyway::host
