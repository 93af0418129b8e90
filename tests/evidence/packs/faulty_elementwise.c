/* Elementwise kernels with one fault each, beside sound ones. */
#include <fenv.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "variants.h"

/* clang-format off */
#define KERNELS(X)                                                                              \
  X(relu, sound) X(relu, tail) X(relu, counter) X(relu, read_after) X(relu, read_before)        \
  X(relu, write_after) X(relu, write_before) X(relu, workspace_after) X(relu, workspace_before) \
  X(relu, dirty_workspace) X(relu, dense_input) X(relu, dense_output) X(relu, no_broadcast)     \
  X(relu, no_reversal) X(relu, aligned) X(relu, clears_first) X(relu, drops_nan)                \
  X(relu, caps_infinity) X(relu, flushes) X(relu, needs_rank) X(relu, scribbles)                \
  X(relu, skips_zeros) X(relu, reads_output) X(relu, crashes) X(relu, exits) X(relu, hangs)     \
  X(relu, changes_rounding) X(relu, errs) X(relu, declines) X(relu, picky) X(relu, planned_size)\
  X(leaky_relu, sound) X(leaky_relu, coarse) X(leaky_relu, fixed_slope)
/* clang-format on */

enum { KERNELS(AS_NUMBER) };

static float* at(const kw_tensor* tensor, int64_t i, int fault) {
  char* place = tensor->data;
  int64_t dense = sizeof(float);
  for (int axis = tensor->rank - 1; axis >= 0; --axis) {
    const int64_t stride = tensor->strides[axis];
    const int ignored =
        (fault == relu_no_broadcast && stride == 0) || (fault == relu_no_reversal && stride < 0);
    place += i % tensor->dims[axis] * (ignored ? dense : stride);
    i /= tensor->dims[axis];
    dense *= tensor->dims[axis];
  }
  return (float*)place;
}

static kw_status prepare(const kw_call* call, kw_prepared* prepared, int fault) {
  const int64_t count = kw_numel(call->inputs[0]);
  if (fault == relu_declines || (fault == relu_picky && count % 2 == 1)) {
    return kw_fail(call, KW_DECLINED, "not today");
  }
  prepared->state = (void*)(intptr_t)count;
  prepared->workspace_size = 5 * sizeof(float);
  return KW_OK;
}

static void misbehave(const kw_call* call, int fault) {
  volatile float *x = call->inputs[0]->data, *y = call->outputs[0]->data,
                 *workspace = call->workspace;
  const int64_t count = kw_numel(call->inputs[0]);
  switch (fault) {
    case relu_read_after: (void)x[count]; break;
    case relu_read_before: (void)x[-1]; break;
    case relu_write_after: y[count] = 0; break;
    case relu_write_before: y[-1] = 0; break;
    case relu_workspace_after: workspace[5] = 0; break;
    case relu_workspace_before: workspace[-1] = 0; break;
    case relu_clears_first: memset(call->outputs[0]->data, 0, count * sizeof(float)); break;
    case relu_crashes:
      if (count > 20) abort();
      break;
    case relu_exits: exit(0);
    case relu_hangs:
      for (;;) (void)*x;
    case relu_changes_rounding: fesetround(FE_TOWARDZERO); break;
    default: break;
  }
}

static float rectify(float value, int fault) {
  if (fault == relu_drops_nan) return value > 0 ? value : 0;
  if (fault == relu_caps_infinity && value == INFINITY) return 3e38F;
  if (fault == relu_flushes && fpclassify(value) == FP_SUBNORMAL) return 0;
  return value < 0 ? 0 : value;
}

static kw_status relu(const kw_call* call, int fault) {
  const kw_tensor *x = call->inputs[0], *y = call->outputs[0];
  const int64_t count = fault == relu_planned_size ? (intptr_t)call->state : kw_numel(x);
  float* from = x->data;
  if (fault == relu_errs && count > 20) return kw_fail(call, KW_FAILED, "the flux is low");
  if (fault == relu_needs_rank && x->rank == 0) return KW_OK;
  if (fault == relu_aligned && count >= 8) from = (float*)((uintptr_t)from & ~(uintptr_t)15);
  misbehave(call, fault);
  for (int64_t i = 0; i < count; ++i) {
    const int dense =
        fault == relu_dense_input || fault == relu_aligned || fault == relu_planned_size;
    float* in = dense ? from + i : at(x, fault == relu_counter ? (uint16_t)i : i, fault);
    float* out = fault == relu_dense_output ? (float*)y->data + i : at(y, i, relu_sound);
    float value = rectify(*in, fault);
    if (fault == relu_tail && count > 8 && i >= count - count % 8) value = *in;
    if (fault == relu_reads_output) value += 0 * *out;
    if (fault == relu_dirty_workspace) value += 0 * *(float*)call->workspace;
    if (fault == relu_scribbles) *in = value;
    if (fault != relu_skips_zeros || value != 0) *out = value;
  }
  return KW_OK;
}

static kw_status leaky_relu(const kw_call* call, int fault) {
  const float* x = call->inputs[0]->data;
  float* y = call->outputs[0]->data;
  double slope = fault == leaky_relu_fixed_slope ? 0.01 : call->attrs[0]->real;
  if (fault == leaky_relu_coarse) slope *= 1 + 200 * 0x1p-23;
  for (int64_t i = 0; i < kw_numel(call->inputs[0]); ++i)
    y[i] = x[i] > 0 ? x[i] : (float)(slope * x[i]);
  return KW_OK;
}

KERNELS(AS_KERNEL)
KW_PROVIDER(KERNELS(AS_POINTER))
