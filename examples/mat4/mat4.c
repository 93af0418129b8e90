// Batched 4x4 matrix products. A general GEMM spends longer setting up for such a product than
// computing it; with the size fixed, the compiler unrolls it into a few vector instructions.
#include <keyway/provider.h>

enum { kSide = 4, kElements = kSide * kSide, kMatricesPerTask = 4096 };

typedef struct {
  const float* a;
  const float* b;
  float* y;
  int64_t count;
} Batch;

static void multiply(const float* restrict a, const float* restrict b, float* restrict y) {
  for (int row = 0; row < kSide; ++row) {
    const float* weights = a + row * kSide;
    for (int col = 0; col < kSide; ++col) {
      y[row * kSide + col] = (weights[0] * b[col] + weights[1] * b[kSide + col]) +
                             (weights[2] * b[2 * kSide + col] + weights[3] * b[3 * kSide + col]);
    }
  }
}

static void multiply_part(void* context, int64_t task, int32_t worker) {
  const Batch batch = *(const Batch*)context;
  const int64_t first = task * kMatricesPerTask;
  (void)worker;
  for (int64_t i = first; i < batch.count && i < first + kMatricesPerTask; ++i) {
    multiply(batch.a + i * kElements, batch.b + i * kElements, batch.y + i * kElements);
  }
}

// The host has already checked the shapes against `when`, and made the operands contiguous.
static kw_status matmul_f32(const kw_call* call) {
  const kw_tensor* y = call->outputs[0];
  Batch batch = {call->inputs[0]->data, call->inputs[1]->data, y->data, kw_numel(y) / kElements};
  const int64_t tasks = (batch.count + kMatricesPerTask - 1) / kMatricesPerTask;
  call->services->parallel_for(call->services, tasks, multiply_part, &batch);
  return KW_OK;
}

static const kw_kernel kMatmul = {
    .struct_size = sizeof(kw_kernel), .entry_point = "matmul_f32", .run = matmul_f32};

KW_PROVIDER(&kMatmul)
