// The process's host, the current policy, and the host's errors as Python's.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>

#include "keyway/keyway.h"

namespace keyway::python {

namespace nb = nanobind;

// Whoever uses a host holds it, since another thread may put a new one in its place.
using Host = std::shared_ptr<kw_host>;

// Opens it on first use.
Host CurrentHost();

// The policy of the calling thread or task, which stays valid without the GIL.
class CurrentPolicy {
 public:
  CurrentPolicy();
  const kw_policy* get() const { return policy_; }

 private:
  nb::object owner_;
  const kw_policy* policy_ = nullptr;
};

// Raises keyway.Error, unless `error` is null.
void Check(kw_error* error);

// Calls a function of the C API with the GIL released, and checks what it returns.
template <class Function>
void CheckWithoutGil(Function function) {
  kw_error* error = nullptr;
  {
    const nb::gil_scoped_release released;
    error = function();
  }
  Check(error);
}

// Converts text that the host allocated, and frees it.
nb::str TakeText(char* text);

// A name from the Python half of the package. Too slow for the path of an ordinary call.
inline nb::object Import(const char* module, const char* name) {
  return nb::module_::import_(module).attr(name);
}

// Raises an exception of `type`. The format is that of PyUnicode_FromFormat().
template <class... Arguments>
[[noreturn]] void Raise(PyObject* type, const char* format, Arguments... arguments) {
  PyErr_Format(type, format, arguments...);
  throw nb::python_error();
}

// Takes the new reference that a function of Python's C API returned, or raises its error.
inline nb::object Own(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

void BindHost(nb::module_& module);

}  // namespace keyway::python
