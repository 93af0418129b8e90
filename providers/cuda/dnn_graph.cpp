#include "cuda/dnn_graph.h"

#include <cudnn_version.h>

#include <map>
#include <mutex>

#include "cuda/library.h"
#include "cuda/runtime.h"

namespace keyway::cuda {
namespace {

class Cudnn : public Library {
 public:
  static Cudnn& Get() {
    // Never destroyed: at exit, the library may have shut down first.
    static Cudnn& library = *new Cudnn;
    return library;
  }

  // Calls `body` with the current device's handle, which serves one thread at a time.
  template <class Body>
  kw_status WithHandle(kw::Call call, kw_status on_failure, Body body) {
    if (!error().empty()) return call.Fail(KW_UNAVAILABLE, "%s", error().c_str());
    const std::lock_guard lock(mutex_);
    cudnnHandle_t& handle = handles_[DeviceOf(call)];
    cudnnStatus_t status = handle != nullptr ? CUDNN_STATUS_SUCCESS : cudnnCreate(&handle);
    if (status == CUDNN_STATUS_SUCCESS) status = body(handle);
    if (status == CUDNN_STATUS_SUCCESS) return KW_OK;
    char detail[KW_MESSAGE_SIZE] = {};
    cudnnGetLastErrorString(detail, sizeof detail);
    const bool full = status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
    return call.Fail(full ? KW_OUT_OF_MEMORY : on_failure, "%s: %.400s",
                     cudnnGetErrorString(status), detail);
  }

  cudnnStatus_t Finish(DnnGraph::Descriptor descriptor,
                       std::initializer_list<DnnGraph::Attribute> attributes) const {
    for (const DnnGraph::Attribute& a : attributes) {
      const cudnnStatus_t status =
          cudnnBackendSetAttribute(descriptor, a.name, a.type, a.count, a.values);
      if (status != CUDNN_STATUS_SUCCESS) return status;
    }
    return cudnnBackendFinalize(descriptor);
  }

  KEYWAY_IMPORT(cudnnCreate);
  KEYWAY_IMPORT(cudnnSetStream);
  KEYWAY_IMPORT(cudnnGetErrorString);
  KEYWAY_IMPORT(cudnnGetLastErrorString);
  KEYWAY_IMPORT(cudnnBackendCreateDescriptor);
  KEYWAY_IMPORT(cudnnBackendDestroyDescriptor);
  KEYWAY_IMPORT(cudnnBackendSetAttribute);
  KEYWAY_IMPORT(cudnnBackendGetAttribute);
  KEYWAY_IMPORT(cudnnBackendFinalize);
  KEYWAY_IMPORT(cudnnBackendExecute);

 private:
  Cudnn() : Library(CudnnName()) {}

  std::mutex mutex_;
  std::map<int, cudnnHandle_t> handles_;
};

}  // namespace

std::string CudnnName() { return "libcudnn.so." + std::to_string(CUDNN_MAJOR); }

DnnGraph::~DnnGraph() {
  for (; !owned_.empty(); owned_.pop_back()) {
    Cudnn::Get().cudnnBackendDestroyDescriptor(owned_.back());
  }
}

cudnnDataType_t DnnGraph::TypeOf(kw_dtype dtype) {
  return dtype == KW_F32   ? CUDNN_DATA_FLOAT
         : dtype == KW_F16 ? CUDNN_DATA_HALF
                           : CUDNN_DATA_BFLOAT16;
}

DnnGraph::Descriptor DnnGraph::Create(cudnnBackendDescriptorType_t type) {
  if (!Cudnn::Get().error().empty()) status_ = CUDNN_STATUS_NOT_INITIALIZED;
  if (status_ != CUDNN_STATUS_SUCCESS) return nullptr;
  Descriptor descriptor = nullptr;
  status_ = Cudnn::Get().cudnnBackendCreateDescriptor(type, &descriptor);
  return status_ == CUDNN_STATUS_SUCCESS ? owned_.emplace_back(descriptor) : nullptr;
}

DnnGraph::Descriptor DnnGraph::Make(cudnnBackendDescriptorType_t type,
                                    std::initializer_list<Attribute> attributes) {
  Descriptor descriptor = Create(type);
  if (descriptor != nullptr) status_ = Cudnn::Get().Finish(descriptor, attributes);
  return descriptor;
}

void DnnGraph::AddOperation(cudnnBackendDescriptorType_t type,
                            std::initializer_list<Attribute> attributes) {
  operations_.push_back(Make(type, attributes));
}

DnnGraph::Descriptor DnnGraph::Tensor(cudnnDataType_t type, const View& view, Storage storage) {
  const int64_t id = ++last_id_, alignment = 16;
  if (storage != Storage::kNone) bound_ids_.push_back(id);
  Strides strides = view.strides;
  for (int64_t& stride : strides) stride /= view.item_size();
  return Make(CUDNN_BACKEND_TENSOR_DESCRIPTOR,
              {{CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type},
               {CUDNN_ATTR_TENSOR_DIMENSIONS, view.shape()},
               {CUDNN_ATTR_TENSOR_STRIDES, std::span<const int64_t>(strides).first(view.rank)},
               {CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id},
               {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, alignment},
               {CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, storage == Storage::kNone},
               {CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, storage == Storage::kHost}});
}

DnnGraph::Descriptor DnnGraph::Operand(const View& view) {
  return Tensor(TypeOf(view.dtype), view, Storage::kDevice);
}

DnnGraph::Descriptor DnnGraph::Scalar(cudnnDataType_t type) {
  return Tensor(type, View(nullptr, KW_U8, {1, 1, 1, 1}), Storage::kHost);
}

DnnGraph::Descriptor DnnGraph::Intermediate(cudnnDataType_t type, std::span<const int64_t> shape) {
  return Tensor(type, View(nullptr, KW_U8, shape), Storage::kNone);
}

bool DnnGraph::HasNote(Descriptor configuration,
                       std::span<const cudnnBackendNumericalNote_t> notes) {
  const auto get = Cudnn::Get().cudnnBackendGetAttribute;
  Descriptor engine = Create(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendNumericalNote_t found[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
  int64_t count = 0;
  const bool known = get(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                         1, &count, &engine) == CUDNN_STATUS_SUCCESS &&
                     get(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                         std::ssize(found), &count, found) == CUDNN_STATUS_SUCCESS;
  return !known ||
         std::find_first_of(found, found + count, notes.begin(), notes.end()) != found + count;
}

bool DnnGraph::TryEngines(cudnnHandle_t handle, Descriptor graph, cudnnBackendHeurMode_t mode,
                          std::span<const cudnnBackendNumericalNote_t> refused) {
  const Cudnn& dnn = Cudnn::Get();
  Descriptor heuristic = Create(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  const auto results = [&](int64_t room, Descriptor* configurations) {
    int64_t count = 0;
    dnn.cudnnBackendGetAttribute(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                 CUDNN_TYPE_BACKEND_DESCRIPTOR, room, &count, configurations);
    return count;
  };
  if (dnn.Finish(heuristic, {{CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph},
                             {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode}}) !=
      CUDNN_STATUS_SUCCESS) {
    return false;
  }
  std::vector<Descriptor> configurations(results(0, nullptr));
  for (Descriptor& each : configurations) each = Create(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  configurations.resize(results(std::ssize(configurations), configurations.data()));

  for (Descriptor configuration : configurations) {
    if (HasNote(configuration, refused)) continue;
    plan_ = Create(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    int64_t count = 0;
    if (dnn.Finish(plan_, {{CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle},
                           {CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration}}) ==
            CUDNN_STATUS_SUCCESS &&
        dnn.cudnnBackendGetAttribute(plan_, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                     CUDNN_TYPE_INT64, 1, &count,
                                     &workspace_size_) == CUDNN_STATUS_SUCCESS) {
      return true;
    }
  }
  return false;
}

kw_status DnnGraph::Plan(kw::Call call, std::span<const cudnnBackendNumericalNote_t> refused) {
  return Cudnn::Get().WithHandle(call, KW_DECLINED, [&](cudnnHandle_t handle) {
    Descriptor graph =
        Make(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
             {{CUDNN_ATTR_OPERATIONGRAPH_OPS, operations_, CUDNN_TYPE_BACKEND_DESCRIPTOR},
              {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle}});
    if (status_ != CUDNN_STATUS_SUCCESS) return status_;
    const bool planned = TryEngines(handle, graph, CUDNN_HEUR_MODE_A, refused) ||
                         TryEngines(handle, graph, CUDNN_HEUR_MODE_FALLBACK, refused);
    return planned ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
  });
}

kw_status DnnGraph::Run(kw::Call call, std::span<void* const> addresses, void* workspace) const {
  Cudnn& dnn = Cudnn::Get();
  return dnn.WithHandle(call, KW_DEVICE_ERROR, [&](cudnnHandle_t handle) {
    Descriptor pack = nullptr;
    cudnnStatus_t status =
        dnn.cudnnBackendCreateDescriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &pack);
    if (status != CUDNN_STATUS_SUCCESS) return status;
    status =
        dnn.Finish(pack, {{CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, std::span(bound_ids_)},
                          {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS,
                           addresses.first(bound_ids_.size()), CUDNN_TYPE_VOID_PTR},
                          {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace}});
    if (status == CUDNN_STATUS_SUCCESS) status = dnn.cudnnSetStream(handle, StreamOf(call));
    if (status == CUDNN_STATUS_SUCCESS) status = dnn.cudnnBackendExecute(handle, plan_, pack);
    dnn.cudnnBackendDestroyDescriptor(pack);
    return status;
  });
}

}  // namespace keyway::cuda
