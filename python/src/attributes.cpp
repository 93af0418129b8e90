#include "attributes.h"

#include <cstring>

#include "arrays.h"

namespace keyway::python {
namespace {

bool IsPlain(PyObject* value) {
  return PyLong_Check(value) || PyFloat_Check(value) || PyUnicode_Check(value) ||
         PyTuple_Check(value) || PyList_Check(value);
}

const char* TextOf(const nb::object& text) { return nb::cast<const char*>(text); }

}  // namespace

void Attributes::Add(const char* op, nb::handle name, nb::handle value) {
  if (value.is_none()) return;
  const nb::object plain = IsPlain(value.ptr())
                               ? nb::borrow(value)
                               : Import("keyway._layout", "plain_attribute")(op, name, value);
  Entry& entry = entries_.emplace_front();
  entry.name = nb::borrow(name);
  kw_attr& attr = entry.abi = {.struct_size = sizeof(kw_attr), .name = TextOf(entry.name)};
  try {
    if (PyLong_Check(plain.ptr())) {
      attr.kind = PyBool_Check(plain.ptr()) ? KW_ATTR_BOOL : KW_ATTR_INT;
      attr.integer = ToInteger(plain);
    } else if (PyFloat_Check(plain.ptr())) {
      attr.kind = KW_ATTR_REAL;
      attr.real = PyFloat_AS_DOUBLE(plain.ptr());
    } else if (PyUnicode_Check(plain.ptr())) {
      attr.kind = KW_ATTR_ENUM;
      attr.text = TextOf(entry.text = plain);
    } else {
      for (const nb::handle element : plain) entry.list.push_back(ToInteger(element));
      attr.kind = KW_ATTR_INTS;
      attr.list = entry.list.data();
      attr.count = entry.list.size();
    }
  } catch (nb::python_error& cause) {
    nb::raise_from(cause, PyExc_TypeError, "%s: %s is %R, but integers of 64 bits are needed", op,
                   attr.name, plain.ptr());
  }
  pointers_.push_back(&attr);
}

void Attributes::AppendTo(std::string& key) const {
  for (const kw_attr* attr : pointers_) {
    for (const char* text : {attr->name, attr->text != nullptr ? attr->text : ""})
      AppendBytes(key, text, std::strlen(text) + 1);
    AppendBytes(key, &attr->kind);
    AppendBytes(key, &attr->integer);
    AppendBytes(key, &attr->real);
    AppendBytes(key, &attr->count);
    if (attr->count > 0) AppendBytes(key, attr->list, attr->count);
  }
}

}  // namespace keyway::python
