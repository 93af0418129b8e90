#include "arrays.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <cstring>
#include <map>

#include "scalars.h"
#include "tensors.h"

namespace keyway::python {
namespace {

// The GIL guards these, and they live as long as the process.
nb::handle blocks_type;
std::map<int, kw_dtype> dtype_by_number;
std::array<nb::handle, kScalars.size()> descriptors;

kw_dtype NumPyDType(PyArray_Descr* descriptor, Role role) {
  auto* const object = reinterpret_cast<PyObject*>(descriptor);
  if (!PyArray_ISNBO(descriptor->byteorder)) {
    Raise(PyExc_TypeError, "%s: %s is in the other byte order (%S); convert it with astype()",
          role.owner, role.name, object);
  }
  if (const auto known = dtype_by_number.find(descriptor->type_num); known != dtype_by_number.end())
    return known->second;
  const nb::str name(nb::handle(object).attr("name"));
  for (const Scalar& scalar : kScalars) {
    if (std::strcmp(scalar.library_name, name.c_str()) == 0)
      return dtype_by_number[descriptor->type_num] = scalar.dtype;
  }
  Raise(PyExc_TypeError, "%s: %s is %S, a dtype that Keyway lacks; convert it with astype()",
        role.owner, role.name, object);
}

// NumPy's own DLPack export leaves out bfloat16, and costs more than a small kernel.
kw_tensor ViewOfNumPy(PyArrayObject* array, Access access, Role role) {
  if (access == Access::kWrite && !PyArray_ISWRITEABLE(array))
    Raise(PyExc_ValueError, "%s: %s is read-only; pass a copy of it", role.owner, role.name);
  kw_tensor tensor{.struct_size = sizeof tensor,
                   .rank = CheckedRank(PyArray_NDIM(array), role),
                   .dtype = NumPyDType(PyArray_DESCR(array), role),
                   .data = PyArray_DATA(array)};
  std::copy_n(PyArray_DIMS(array), tensor.rank, tensor.dims);
  std::copy_n(PyArray_STRIDES(array), tensor.rank, tensor.strides);
  return tensor;
}

nb::object NewNumPy(kw_tensor& tensor) {
  const size_t index = ScalarIndex(tensor.dtype);
  nb::handle& descriptor = descriptors[index];
  if (!descriptor)
    descriptor = Import("keyway._arrays", "numpy_dtype")(kScalars[index].library_name).release();
  nb::object array = Own(PyArray_NewFromDescr(
      &PyArray_Type, reinterpret_cast<PyArray_Descr*>(descriptor.inc_ref().ptr()), tensor.rank,
      tensor.dims, tensor.strides, nullptr, 0, nullptr));
  tensor.data = PyArray_DATA(reinterpret_cast<PyArrayObject*>(array.ptr()));
  return array;
}

View ViewOfBlocks(nb::handle blocks, Access access, Role role) {
  View view = ViewOf(blocks.attr("data"), access, role);
  kw_tensor& tensor = view.tensor;
  const nb::str name(blocks.attr("dtype"));
  kw_dtype dtype = KW_NONE;
  Check(kw_dtype_find(CurrentHost().get(), name.c_str(), &dtype));
  const int32_t last = tensor.rank - 1;
  const int64_t bytes = KW_BLOCK_BYTES(dtype);
  if (tensor.dtype != KW_U8 || last < 0 || tensor.dims[last] % bytes != 0 ||
      (tensor.dims[last] > 1 && tensor.strides[last] != 1)) {
    Raise(PyExc_ValueError,
          "%s: %s must hold %U as uint8, with a dense last axis that is a multiple of %lld bytes",
          role.owner, role.name, name.ptr(), static_cast<long long>(bytes));
  }
  tensor.dtype = dtype;
  tensor.dims[last] = tensor.dims[last] / bytes * KW_BLOCK_LENGTH(dtype);
  tensor.strides[last] = bytes;
  return view;
}

nb::object NewBlocks(Kind kind, kw_tensor& tensor) {
  kw_tensor bytes = tensor;
  const int32_t last = tensor.rank - 1;
  bytes.dtype = KW_U8;
  bytes.dims[last] =
      bytes.dims[last] / KW_BLOCK_LENGTH(tensor.dtype) * KW_BLOCK_BYTES(tensor.dtype);
  bytes.strides[last] = 1;
  const nb::object data = NewArray(kind, bytes);
  tensor.data = bytes.data;
  return blocks_type(data, Import("keyway._layout", "name_of_code")(tensor.dtype));
}

}  // namespace

View ViewOf(nb::handle array, Access access, Role role) {
  if (PyArray_Check(array.ptr()))
    return {ViewOfNumPy(reinterpret_cast<PyArrayObject*>(array.ptr()), access, role)};
  if (array.is_none()) return {};
  if (array.type().is(blocks_type)) return ViewOfBlocks(array, access, role);
  if (IsTensor(array)) return {ViewOfTensor(array, access, role), Kind::kTorch};
  Raise(PyExc_TypeError,
        "%s: %s is a %s, not a NumPy array or a torch tensor; wrap it with numpy.asarray() or "
        "numpy.from_dlpack()",
        role.owner, role.name, Py_TYPE(array.ptr())->tp_name);
}

nb::object NewArray(Kind kind, kw_tensor& tensor) {
  if (ScalarIndex(tensor.dtype) == kScalars.size()) return NewBlocks(kind, tensor);
  if (kind == Kind::kTorch || tensor.device.kind != KW_DEVICE_CPU) return NewTensor(tensor);
  return NewNumPy(tensor);
}

int32_t CheckedRank(int64_t rank, Role role) {
  if (rank <= KW_MAX_RANK) return static_cast<int32_t>(rank);
  Raise(PyExc_ValueError, "%s: %s has rank %d, which is over the limit of %d; merge some axes",
        role.owner, role.name, static_cast<int>(rank), KW_MAX_RANK);
}

kw_tensor FromLayout(nb::handle layout) {
  if (layout.is_none()) return {};
  const nb::object shape = layout[1], strides = layout[2];
  kw_tensor tensor{.struct_size = sizeof tensor,
                   .rank = CheckedRank(nb::len(shape), {"keyway", "a tensor"}),
                   .dtype = nb::cast<kw_dtype>(layout[0]),
                   .device = {nb::cast<int32_t>(layout[3]), nb::cast<int32_t>(layout[4])}};
  for (int32_t axis = 0; axis < tensor.rank; ++axis) {
    tensor.dims[axis] = ToInteger(shape[axis]);
    tensor.strides[axis] = ToInteger(strides[axis]);
  }
  return tensor;
}

nb::tuple ToLayout(const kw_tensor& tensor) {
  return nb::make_tuple(tensor.dtype, ToTuple(tensor.dims, tensor.rank),
                        ToTuple(tensor.strides, tensor.rank), tensor.device.kind,
                        tensor.device.index);
}

int64_t ToInteger(nb::handle number) {
  const int64_t value = PyLong_AsLongLong(number.ptr());
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

nb::object ToTuple(const int64_t* values, int32_t count, int64_t unit) {
  nb::object tuple = Own(PyTuple_New(count));
  for (int32_t i = 0; i < count; ++i)
    PyTuple_SET_ITEM(tuple.ptr(), i, nb::int_(values[i] / unit).release().ptr());
  return tuple;
}

void BindArrays(nb::module_& module) {
  if (_import_array() < 0) throw nb::python_error();
  blocks_type = Import("keyway._arrays", "Blocks").release();

  nb::dict names;
  for (const Scalar& scalar : kScalars) names[scalar.name] = scalar.library_name;
  module.attr("SCALARS") = names;
  module.def("layout_of", [](nb::handle array) {
    return ToLayout(ViewOf(array, Access::kRead, {"keyway", "the array"}).tensor);
  });
}

}  // namespace keyway::python
