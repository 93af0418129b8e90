// NumPy arrays, torch tensors and keyway.Blocks as kw_tensors, with no copy.
#pragma once

#include "host.h"

namespace keyway::python {

// Mixed operands give results of the later kind.
enum class Kind { kNumPy, kTorch };
enum class Access { kRead, kWrite };

// An array's memory, for as long as the array lives. `tensor` is all zeros for None.
struct View {
  kw_tensor tensor{};
  Kind kind = Kind::kNumPy;

  const kw_tensor* get() const { return tensor.dtype != KW_NONE ? &tensor : nullptr; }
};

// What an error calls the array: "add" and "b" make "add: b".
struct Role {
  const char* owner;
  const char* name;
};

View ViewOf(nb::handle array, Access access, Role role);

// A new array with the dtype, dims, strides and device of `tensor`, whose data it sets.
nb::object NewArray(Kind kind, kw_tensor& tensor);

// A tensor's type, as Python passes it: (dtype, shape, strides in bytes, device kind, index).
kw_tensor FromLayout(nb::handle layout);
nb::tuple ToLayout(const kw_tensor& tensor);

// These raise if the number does not fit.
int32_t CheckedRank(int64_t rank, Role role);
int64_t ToInteger(nb::handle number);

// A tuple of the first `count` values, each divided by `unit`.
nb::object ToTuple(const int64_t* values, int32_t count, int64_t unit = 1);

void BindArrays(nb::module_& module);

}  // namespace keyway::python
