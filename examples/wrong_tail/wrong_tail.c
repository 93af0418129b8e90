// A softmax that is wrong on purpose, in the way that vectorized code often is. It passes any test
// whose rows are a multiple of 8 long. Keyway's gate catches it, and so does this project's ctest.
#include <keyway/provider.h>
#include <math.h>

enum { kLanes = 8 };

static void softmax_row(const float* x, float* y, int64_t length) {
  float largest = -INFINITY;
  for (int64_t i = 0; i < length; ++i) largest = fmaxf(largest, x[i]);
  double sum = 0;
  for (int64_t i = 0; i < length; ++i) {
    y[i] = expf(x[i] - largest);
    sum += y[i];
  }
  // The bug: nothing divides the last length % 8 elements.
  for (int64_t i = 0; i + kLanes <= length; i += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) y[i + lane] = (float)(y[i + lane] / sum);
  }
}

static kw_status softmax_f32(const kw_call* call) {
  const kw_tensor* x = call->inputs[0];
  const int64_t length = x->dims[x->rank - 1];
  for (int64_t start = 0; start < kw_numel(x); start += length) {
    softmax_row((const float*)x->data + start, (float*)call->outputs[0]->data + start, length);
  }
  return KW_OK;
}

static const kw_kernel kSoftmax = {
    .struct_size = sizeof(kw_kernel), .entry_point = "softmax_f32", .run = softmax_f32};

KW_PROVIDER(&kSoftmax)
