#include "graph/access.h"

#include "dispatch/transfer.h"
#include "keyway/cpp/scalar.hpp"

namespace keyway::host {
namespace {

Result<kw_tensor> Readable(const Graph& graph, TensorId id) {
  const kw_tensor tensor = graph.Located(id);
  if (tensor.data == nullptr)
    return Fail(KW_INVALID_ARGUMENT,
                "{} has no storage; allocate it, or compile it as an output and run that",
                graph.Label(id));
  return tensor;
}

Result<kw_tensor> Writable(const Graph& graph, TensorId id) {
  if (MayOverlapItself(graph.geometry(id)))
    return Fail(KW_INVALID_ARGUMENT, "the elements of {} may share memory; write to {} instead",
                graph.Label(id), graph.Label(graph.tensor(id).root));
  return Readable(graph, id);
}

Status CheckRange(const Graph& graph, TensorId id, size_t offset, size_t size) {
  const size_t all = ByteSize(graph.geometry(id));
  if (offset <= all && size <= all - offset) return {};
  return Fail(KW_OUT_OF_RANGE, "{} bytes from offset {} reach outside the {} bytes of {}", size,
              offset, all, graph.Label(id));
}

// The caller's elements, seen in the tensor's shape.
Result<kw_tensor> AsTensor(const Graph& graph, TensorId id, kw_dtype dtype, const void* elements,
                           size_t count) {
  const kw_tensor& geometry = graph.geometry(id);
  if (KW_BLOCK_LENGTH(dtype) != 1)
    return Fail(KW_INVALID_ARGUMENT, "elements come and go as a scalar dtype, such as KW_F32");
  if (count != static_cast<size_t>(kw_numel(&geometry)))
    return Fail(KW_INVALID_ARGUMENT, "{} has {} elements, not {}", graph.Label(id),
                kw_numel(&geometry), count);
  return MakeTensor(dtype, Shape(geometry), const_cast<void*>(elements));
}

// On the host.
Result<OwnedTensor> DenseCopy(const Device& device, const kw_tensor& tensor) {
  OwnedTensor copy = KW_TRY(OwnedTensor::Allocate(KW_TRY(MakeTensor(tensor.dtype, Shape(tensor)))));
  KW_TRY(device.Download(tensor, copy.view, nullptr));
  return copy;
}

Status Overwrite(const Device& device, const kw_tensor& from, const kw_tensor& to) {
  KW_TRY(device.Upload(from, to, nullptr));
  return device.Synchronize(nullptr);
}

// Some bytes of a contiguous tensor.
Result<kw_tensor> BytesOf(const void* data, size_t offset, size_t size) {
  return MakeTensor(KW_U8, Dims{static_cast<int64_t>(size)},
                    static_cast<std::byte*>(const_cast<void*>(data)) + offset);
}

}  // namespace

Result<OwnedTensor> Converted(const Dispatcher& host, const kw_tensor& tensor, kw_dtype dtype) {
  const Device device = KW_TRY(host.registry().devices().Open(tensor.device));
  if (tensor.dtype == dtype) return DenseCopy(device, tensor);
  if (!device.is_cpu()) return Converted(host, KW_TRY(DenseCopy(device, tensor)).view, dtype);
  const bool decodes = kw::IsBlock(tensor.dtype), encodes = kw::IsBlock(dtype);
  if ((decodes || encodes) && tensor.dtype != KW_F32 && dtype != KW_F32)
    return Converted(host, KW_TRY(Converted(host, tensor, KW_F32)).view, dtype);

  OwnedTensor result = KW_TRY(OwnedTensor::Allocate(KW_TRY(MakeTensor(dtype, Shape(tensor)))));
  const Catalogue& catalogue = host.registry().catalogue();
  const Op* const op = KW_TRY(catalogue.Find(decodes   ? "dequantize"
                                             : encodes ? "quantize"
                                                       : "cast"));
  // A provider that the host requires for its computations need not offer conversions.
  KW_TRY(host.Run(KW_TRY(Bind({op, {tensor}, {result.view}}, catalogue.dtypes)), {.require = ""}));
  return result;
}

Status ReadBytes(const Graph& graph, TensorId id, size_t offset, std::span<std::byte> bytes) {
  OwnedTensor dense{KW_TRY(Readable(graph, id))};
  KW_TRY(CheckRange(graph, id, offset, bytes.size()));
  if (!IsContiguous(dense.view))
    dense = KW_TRY(DenseCopy(KW_TRY(graph.Open(dense.view.device)), dense.view));
  return KW_TRY(graph.Open(dense.view.device))
      .Download(KW_TRY(BytesOf(dense.view.data, offset, bytes.size())),
                KW_TRY(BytesOf(bytes.data(), 0, bytes.size())), nullptr);
}

Status WriteBytes(Graph& graph, TensorId id, size_t offset, std::span<const std::byte> bytes) {
  const kw_tensor tensor = KW_TRY(Writable(graph, id));
  KW_TRY(CheckRange(graph, id, offset, bytes.size()));
  const Device device = KW_TRY(graph.Open(tensor.device));
  if (IsContiguous(tensor)) {
    return Overwrite(device, KW_TRY(BytesOf(bytes.data(), 0, bytes.size())),
                     KW_TRY(BytesOf(tensor.data, offset, bytes.size())));
  }
  const OwnedTensor dense = KW_TRY(DenseCopy(device, tensor));
  std::ranges::copy(bytes, static_cast<std::byte*>(dense.view.data) + offset);
  return Overwrite(device, dense.view, tensor);
}

Status ReadElements(const Dispatcher& host, const Graph& graph, TensorId id, kw_dtype dtype,
                    void* elements, size_t count) {
  OwnedTensor from{KW_TRY(Readable(graph, id))};
  const kw_tensor to = KW_TRY(AsTensor(graph, id, dtype, elements, count));
  if (from.view.dtype != dtype)
    from = KW_TRY(Converted(host, from.view, dtype).In(graph.Label(id)));
  return Transfer(host, from.view, to, nullptr);
}

Status WriteElements(const Dispatcher& host, Graph& graph, TensorId id, kw_dtype dtype,
                     const void* elements, size_t count) {
  const kw_tensor to = KW_TRY(Writable(graph, id));
  OwnedTensor from{KW_TRY(AsTensor(graph, id, dtype, elements, count))};
  if (dtype != to.dtype) from = KW_TRY(Converted(host, from.view, to.dtype).In(graph.Label(id)));
  return Overwrite(KW_TRY(graph.Open(to.device)), from.view, to);
}

}  // namespace keyway::host
