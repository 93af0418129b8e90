#include "cuda/gemm.h"

#include <cublasLt.h>

#include <map>
#include <mutex>

#include "cuda/library.h"
#include "cuda/runtime.h"
#include "cuda/walk.h"

namespace keyway::cuda {
namespace {

class CublasLt : public Library {
 public:
  static CublasLt& Get() {
    // Never destroyed: at exit, the library may have shut down first.
    static CublasLt& library = *new CublasLt;
    return library;
  }

  cublasStatus_t Handle(int device, cublasLtHandle_t* handle) {
    const std::lock_guard lock(mutex_);
    cublasLtHandle_t& kept = handles_[device];
    cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
    if (kept == nullptr) {
      const DeviceScope scope(device);
      status = cublasLtCreate(&kept);
    }
    *handle = kept;
    return status;
  }

  KEYWAY_IMPORT(cublasLtCreate);
  KEYWAY_IMPORT(cublasLtGetStatusString);
  KEYWAY_IMPORT(cublasLtMatmul);
  KEYWAY_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  // The header's Init functions are inline calls of these, which fill in the caller's memory.
  KEYWAY_IMPORT(cublasLtMatmulDescInit_internal);
  KEYWAY_IMPORT(cublasLtMatrixLayoutInit_internal);
  KEYWAY_IMPORT(cublasLtMatmulPreferenceInit_internal);
  KEYWAY_IMPORT(cublasLtMatmulDescSetAttribute);
  KEYWAY_IMPORT(cublasLtMatrixLayoutSetAttribute);
  KEYWAY_IMPORT(cublasLtMatmulPreferenceSetAttribute);

 private:
  CublasLt() : Library(CublasLtName()) {}

  std::mutex mutex_;
  std::map<int, cublasLtHandle_t> handles_;
};

// One product in cuBLASLt's terms. Its matrices are column-major, so it computes c' = b' a'.
class Description {
 public:
  Description(const CublasLt& lt, const Product& product, size_t workspace_size) : lt_(lt) {
    Note(lt.cublasLtMatmulDescInit_internal(
        &operation, sizeof operation,
        product.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F));
    Set(CUBLASLT_MATMUL_DESC_TRANSA, product.b.row_major() ? CUBLAS_OP_N : CUBLAS_OP_T);
    Set(CUBLASLT_MATMUL_DESC_TRANSB, product.a.row_major() ? CUBLAS_OP_N : CUBLAS_OP_T);
    if (product.bias != nullptr) {
      Set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias);
    }

    Note(lt.cublasLtMatmulPreferenceInit_internal(&preference, sizeof preference));
    Set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{workspace_size});
    // The other ways to split a sum round its parts to c's dtype.
    Set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    Set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, Lay(first, product.b, product.batch));
    Set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, Lay(second, product.a, product.batch));
    const uint32_t alignment = Lay(result, product.c, product.batch);
    Set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment);
    Set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment);
  }

  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatmulPreferenceOpaque_t preference;
  cublasLtMatrixLayoutOpaque_t first, second, result;
  // The first failure.
  cublasStatus_t status = CUBLAS_STATUS_SUCCESS;

 private:
  void Note(cublasStatus_t outcome) {
    if (status == CUBLAS_STATUS_SUCCESS) status = outcome;
  }

  template <class Value>
  void Set(cublasLtMatmulDescAttributes_t name, Value value) {
    Note(lt_.cublasLtMatmulDescSetAttribute(&operation, name, &value, sizeof value));
  }
  template <class Value>
  void Set(cublasLtMatmulPreferenceAttributes_t name, Value value) {
    Note(lt_.cublasLtMatmulPreferenceSetAttribute(&preference, name, &value, sizeof value));
  }

  // Returns the alignment of the matrix's lines.
  uint32_t Lay(cublasLtMatrixLayoutOpaque_t& layout, const Matrix& given, int64_t batch) {
    const Matrix m = given.row_major() ? given : given.Transposed();
    const int64_t size = KW_BLOCK_BYTES(m.dtype);
    const int64_t pitch = m.rows == 1 ? m.columns * size : m.row_stride;
    const cudaDataType type = m.dtype == KW_F32   ? CUDA_R_32F
                              : m.dtype == KW_F16 ? CUDA_R_16F
                                                  : CUDA_R_16BF;
    Note(lt_.cublasLtMatrixLayoutInit_internal(&layout, sizeof layout, type, m.columns, m.rows,
                                               pitch / size));
    uintptr_t addresses = Addresses(m.data) | pitch | 256;
    if (batch > 1) {
      const auto count = static_cast<int32_t>(batch);
      const int64_t stride = m.batch_stride / size;
      Note(lt_.cublasLtMatrixLayoutSetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count,
                                                sizeof count));
      Note(lt_.cublasLtMatrixLayoutSetAttribute(
          &layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, sizeof stride));
      addresses |= m.batch_stride;
    }
    return addresses & -addresses;
  }

  const CublasLt& lt_;
};

}  // namespace

std::string CublasLtName() { return "libcublasLt.so." + std::to_string(CUBLAS_VER_MAJOR); }

// 32 MiB is what cuBLAS asks for on Hopper. Small products have no use for that much.
Gemm::Gemm(kw::Call call, kw::Workspace& workspace, double multiplications)
    : call_(call),
      workspace_size_(multiplications < 1 << 24 ? 1 << 18 : 1 << 25),
      workspace_(TakeForLibrary(workspace, workspace_size_)) {
  cublasLtHandle_t handle = nullptr;
  if (CublasLt& lt = CublasLt::Get(); lt.error().empty()) lt.Handle(DeviceOf(call), &handle);
}

kw_status Gemm::operator()(const Product& product) const {
  CublasLt& lt = CublasLt::Get();
  if (!lt.error().empty()) return call_.Fail(KW_UNAVAILABLE, "%s", lt.error().c_str());
  Description d(lt, product, workspace_size_);
  cublasLtHandle_t handle = nullptr;
  cublasStatus_t status = d.status;
  if (status == CUBLAS_STATUS_SUCCESS) status = lt.Handle(DeviceOf(call_), &handle);

  // The choice depends on alignment, which only a run knows. cuBLASLt caches it.
  cublasLtMatmulHeuristicResult_t choice{};
  int found = 0;
  if (status == CUBLAS_STATUS_SUCCESS) {
    status = lt.cublasLtMatmulAlgoGetHeuristic(handle, &d.operation, &d.first, &d.second, &d.result,
                                               &d.result, &d.preference, 1, &choice, &found);
  }
  if (status == CUBLAS_STATUS_SUCCESS && found == 0) status = CUBLAS_STATUS_NOT_SUPPORTED;
  if (status == CUBLAS_STATUS_SUCCESS) {
    const float one = 1, kept = product.accumulates ? 1 : 0;
    status =
        lt.cublasLtMatmul(handle, &d.operation, &one, product.b.data, &d.first, product.a.data,
                          &d.second, &kept, product.c.data, &d.result, product.c.data, &d.result,
                          &choice.algo, workspace_, workspace_size_, StreamOf(call_));
  }
  if (status == CUBLAS_STATUS_SUCCESS) return KW_OK;
  return call_.Fail(status == CUBLAS_STATUS_ALLOC_FAILED ? KW_OUT_OF_MEMORY : KW_DEVICE_ERROR,
                    "cuBLASLt failed: %s", lt.cublasLtGetStatusString(status));
}

}  // namespace keyway::cuda
