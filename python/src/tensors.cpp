#include "tensors.h"

#include "scalars.h"

namespace keyway::python {
namespace {

// DLPackExchangeAPI, of DLPack 1.3. Its functions return -1 with a Python exception set.
struct Exchange {
  uint32_t major, minor;
  const void* older;
  const void* unused[3];
  int (*view)(void* object, nb::dlpack::dltensor* view);
  int (*current_stream)(int32_t device_type, int32_t device_id, void** stream);
};

struct Torch {
  explicit Torch(nb::handle torch)
      : tensor_type(torch.attr("Tensor")),
        empty_strided(torch.attr("empty_strided")),
        device(torch.attr("device")),
        cpu(device("cpu")),
        is_neg(tensor_type.attr("is_neg")),
        is_grad_enabled(torch.attr("is_grad_enabled")),
        increment_version(Import("torch.autograd.graph", "increment_version")) {
    const nb::object capsule = nb::getattr(tensor_type, "__dlpack_c_exchange_api__", nb::none());
    if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api"))
      exchange = static_cast<Exchange*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    if (exchange == nullptr || exchange->major != 1 || exchange->view == nullptr)
      throw nb::import_error(
          "this PyTorch lacks DLPack 1.3, which Keyway needs; install a later one");
    for (size_t i = 0; i < kScalars.size(); ++i) dtypes[i] = torch.attr(kScalars[i].library_name);
  }

  nb::object tensor_type, empty_strided, device, cpu, is_neg, is_grad_enabled, increment_version;
  nb::object requires_grad = Own(PyUnicode_InternFromString("requires_grad"));
  std::array<nb::object, kScalars.size()> dtypes;
  const Exchange* exchange = nullptr;
};

// Null until the application has imported PyTorch. The GIL guards it, and it is never freed.
const Torch* FindTorch() {
  static const Torch* found = nullptr;
  if (found != nullptr) [[likely]]
    return found;
  const nb::object torch = Import("keyway._host", "join_torch")();
  return torch.is_none() ? nullptr : found = new Torch(torch);
}

const Torch& GetTorch() {
  if (FindTorch() == nullptr)
    throw nb::import_error("a device's memory comes from PyTorch; import torch first");
  return *FindTorch();
}

nb::dlpack::dltensor Export(nb::handle tensor, Role role) {
  nb::dlpack::dltensor view;
  if (GetTorch().exchange->view(tensor.ptr(), &view) == 0) return view;
  nb::python_error cause;
  nb::raise_from(cause, PyExc_TypeError, "%s: %s is not a dense tensor that holds data", role.owner,
                 role.name);
}

kw_device DeviceOf(const nb::dlpack::device& device, nb::handle tensor, Role role) {
  switch (device.device_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value: return {};
    case nb::device::cuda::value: return {KW_DEVICE_CUDA, device.device_id};
    default:
      Raise(PyExc_TypeError, "%s: %s is on %S; move it to the CPU or a CUDA device", role.owner,
            role.name, nb::getattr(tensor, "device").ptr());
  }
}

kw_dtype DTypeOf(const nb::dlpack::dtype& dtype, nb::handle tensor, Role role) {
  for (const Scalar& scalar : kScalars) {
    if (dtype.code == static_cast<uint8_t>(scalar.code) && dtype.lanes == 1 &&
        dtype.bits == 8 * KW_BLOCK_BYTES(scalar.dtype))
      return scalar.dtype;
  }
  Raise(PyExc_TypeError, "%s: %s is %S, a dtype that Keyway lacks; convert it with to()",
        role.owner, role.name, nb::getattr(tensor, "dtype").ptr());
}

}  // namespace

bool IsTensor(nb::handle object) {
  const Torch* torch = FindTorch();
  return torch != nullptr && PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(
                                                                  torch->tensor_type.ptr()));
}

kw_tensor ViewOfTensor(nb::handle tensor, Access access, Role role) {
  const Torch& torch = GetTorch();
  const nb::dlpack::dltensor view = Export(tensor, role);
  kw_tensor result{.struct_size = sizeof result,
                   .rank = CheckedRank(view.ndim, role),
                   .dtype = DTypeOf(view.dtype, tensor, role),
                   .data = static_cast<char*>(view.data) + view.byte_offset,
                   .device = DeviceOf(view.device, tensor, role)};
  for (int32_t axis = 0; axis < result.rank; ++axis) {
    result.dims[axis] = view.shape[axis];
    result.strides[axis] = view.strides[axis] * KW_BLOCK_BYTES(result.dtype);
  }
  if (view.data == nullptr && std::count(view.shape, view.shape + view.ndim, 0) == 0)
    Raise(PyExc_TypeError, "%s: %s is not a dense tensor that holds data", role.owner, role.name);
  // DLPack has no word for a negation that is still to be done.
  if (torch.is_neg(tensor).is(Py_True)) {
    Raise(PyExc_TypeError, "%s: %s is a negated view; call resolve_neg() on it", role.owner,
          role.name);
  }
  // So that autograd notices if it had saved the old contents.
  if (access == Access::kWrite) torch.increment_version(tensor);
  return result;
}

nb::object NewTensor(kw_tensor& tensor) {
  const Torch& torch = GetTorch();
  nb::object result =
      torch.empty_strided(ToTuple(tensor.dims, tensor.rank),
                          ToTuple(tensor.strides, tensor.rank, KW_BLOCK_BYTES(tensor.dtype)),
                          nb::arg("dtype") = torch.dtypes[ScalarIndex(tensor.dtype)],
                          nb::arg("device") = tensor.device.kind == KW_DEVICE_CPU
                                                  ? torch.cpu
                                                  : torch.device("cuda", tensor.device.index));
  tensor.data = Export(result, {"keyway", "a new result"}).data;
  return result;
}

void RefuseTracked(nb::handle operand, Role role) {
  const Torch& torch = GetTorch();
  if (!nb::getattr(operand, torch.requires_grad, Py_False).is(Py_True) ||
      !torch.is_grad_enabled().is(Py_True))
    return;
  Raise(PyExc_TypeError,
        "%s: %s requires a gradient, which keyway.ops does not record; import keyway.torch and "
        "call torch.ops.keyway, or use torch.no_grad()",
        role.owner, role.name);
}

void* CurrentStream(kw_device device) {
  void* stream = nullptr;
  if (device.kind != KW_DEVICE_CPU &&
      GetTorch().exchange->current_stream(device.kind, device.index, &stream) != 0)
    throw nb::python_error();
  return stream;
}

}  // namespace keyway::python
