// A computation described to cuDNN's graph API, and the plan that cuDNN makes for it.
#pragma once

#include <cudnn_graph.h>

#include <initializer_list>
#include <span>
#include <vector>

#include "cuda/view.h"

namespace keyway::cuda {

// Building never fails by itself: the first error is kept, and Plan() reports it.
class DnnGraph {
 public:
  using Descriptor = cudnnBackendDescriptor_t;

  // One attribute of a descriptor. It borrows its values, so it is for use as an argument.
  struct Attribute {
    template <class T>
    Attribute(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const T& value)
        : name(name), type(type), count(1), values(&value) {}
    Attribute(cudnnBackendAttributeName_t name, const Descriptor& value)
        : Attribute(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, value) {}
    Attribute(cudnnBackendAttributeName_t name, std::span<const int64_t> list)
        : name(name), type(CUDNN_TYPE_INT64), count(std::ssize(list)), values(list.data()) {}
    Attribute(cudnnBackendAttributeName_t name, std::span<void* const> list,
              cudnnBackendAttributeType_t type)
        : name(name), type(type), count(std::ssize(list)), values(list.data()) {}

    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;
    const void* values;
  };

  DnnGraph() = default;
  DnnGraph(const DnnGraph&) = delete;
  DnnGraph& operator=(const DnnGraph&) = delete;
  ~DnnGraph();

  // A finished descriptor, which lives as long as the graph.
  Descriptor Make(cudnnBackendDescriptorType_t type, std::initializer_list<Attribute> attributes);
  void AddOperation(cudnnBackendDescriptorType_t type, std::initializer_list<Attribute> attributes);

  // Run() is given an address for each of these, in the order in which they were made. An operand
  // is on the device and aligned to 16 bytes, and a scalar is on the host.
  Descriptor Operand(const View& view);
  Descriptor Scalar(cudnnDataType_t type);
  // A tensor that lives between operations.
  Descriptor Intermediate(cudnnDataType_t type, std::span<const int64_t> shape);

  // Takes the first engine that cuDNN proposes and can build, and that has none of these notes.
  kw_status Plan(kw::Call call, std::span<const cudnnBackendNumericalNote_t> refused);
  int64_t workspace_size() const { return workspace_size_; }
  kw_status Run(kw::Call call, std::span<void* const> addresses, void* workspace) const;

  static cudnnDataType_t TypeOf(kw_dtype dtype);

 private:
  enum class Storage { kDevice, kHost, kNone };

  Descriptor Create(cudnnBackendDescriptorType_t type);
  Descriptor Tensor(cudnnDataType_t type, const View& view, Storage storage);
  bool HasNote(Descriptor configuration, std::span<const cudnnBackendNumericalNote_t> notes);
  bool TryEngines(cudnnHandle_t handle, Descriptor graph, cudnnBackendHeurMode_t mode,
                  std::span<const cudnnBackendNumericalNote_t> refused);

  cudnnStatus_t status_ = CUDNN_STATUS_SUCCESS;
  std::vector<Descriptor> owned_, operations_;
  std::vector<int64_t> bound_ids_;
  int64_t last_id_ = 0;
  Descriptor plan_ = nullptr;
  int64_t workspace_size_ = 0;
};

}  // namespace keyway::cuda
