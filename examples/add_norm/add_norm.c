// A residual add and an RMS norm in one kernel. The squares are summed while the sum is still in
// registers, and each row is scaled while it is still in the cache.
#include <keyway/provider.h>
#include <math.h>

enum { kLanes = 16, kRun = 32 * kLanes, kElementsPerTask = 32768 };

// Aligned only as a float is, since rows may start anywhere.
typedef float Vector __attribute__((vector_size(kLanes * sizeof(float)), aligned(4), may_alias));
typedef double Totals __attribute__((vector_size(kLanes * sizeof(double))));

#ifdef __x86_64__
#define FOR_EACH_CPU __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define FOR_EACH_CPU
#endif

typedef struct {
  const float *x, *residual, *weight;
  float *sum, *y;
  int64_t rows, length, rows_per_task;
  double eps;
} Batch;

// For a row whose squares overflow or vanish in a float.
static void normalize_in_double(const Batch* batch, const float* sum, float* y) {
  double squares = 0;
  for (int64_t i = 0; i < batch->length; ++i) squares += (double)sum[i] * sum[i];
  const double scale = 1 / sqrt(squares / (double)batch->length + batch->eps);
  for (int64_t i = 0; i < batch->length; ++i) y[i] = (float)(sum[i] * scale * batch->weight[i]);
}

FOR_EACH_CPU static void run_rows(const Batch* batch, int64_t first, int64_t end) {
  const int64_t length = batch->length, whole = length / kLanes * kLanes;
  const float* const weight = batch->weight;
  for (int64_t at = first * length; at < end * length; at += length) {
    const float *x = batch->x + at, *residual = batch->residual + at;
    float *sum = batch->sum + at, *y = batch->y + at;

    // Short runs keep the rounding of a long row from adding up.
    Totals totals = {0};
    int64_t i = 0;
    while (i < whole) {
      Vector run = {0};
      for (const int64_t stop = i + kRun < whole ? i + kRun : whole; i < stop; i += kLanes) {
        const Vector both = *(const Vector*)(x + i) + *(const Vector*)(residual + i);
        *(Vector*)(sum + i) = both;
        run += both * both;
      }
      totals += __builtin_convertvector(run, Totals);
    }
    double squares = 0;
    for (int lane = 0; lane < kLanes; ++lane) squares += totals[lane];
    for (; i < length; ++i) {
      sum[i] = x[i] + residual[i];
      squares += (double)sum[i] * sum[i];
    }

    const double mean = squares / (double)length + batch->eps;
    if (!(mean > 1e-30 && mean < 1e30)) {
      normalize_in_double(batch, sum, y);
      continue;
    }
    const float scale = (float)(1 / sqrt(mean));
    for (i = 0; i < whole; i += kLanes)
      *(Vector*)(y + i) = *(const Vector*)(sum + i) * scale * *(const Vector*)(weight + i);
    for (; i < length; ++i) y[i] = sum[i] * scale * weight[i];
  }
}

static void run_task(void* context, int64_t task, int32_t worker) {
  const Batch* batch = context;
  const int64_t first = task * batch->rows_per_task, end = first + batch->rows_per_task;
  (void)worker;
  run_rows(batch, first, end < batch->rows ? end : batch->rows);
}

// The host never calls a kernel whose outputs are empty.
static kw_status add_rms_norm_f32(const kw_call* call) {
  const int64_t length = call->inputs[2]->dims[0];
  Batch batch = {.x = call->inputs[0]->data,
                 .residual = call->inputs[1]->data,
                 .weight = call->inputs[2]->data,
                 .sum = call->outputs[0]->data,
                 .y = call->outputs[1]->data,
                 .rows = kw_numel(call->inputs[0]) / length,
                 .length = length,
                 .rows_per_task = (kElementsPerTask + length - 1) / length,
                 .eps = call->attrs[0]->real};
  const int64_t tasks = (batch.rows + batch.rows_per_task - 1) / batch.rows_per_task;
  call->services->parallel_for(call->services, tasks, run_task, &batch);
  return KW_OK;
}

static const kw_kernel kAddRmsNorm = {
    .struct_size = sizeof(kw_kernel), .entry_point = "add_rms_norm_f32", .run = add_rms_norm_f32};

KW_PROVIDER(&kAddRmsNorm)
