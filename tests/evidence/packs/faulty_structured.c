/* Products, norms and look-ups with one fault each, beside sound ones. */
#include <math.h>

#include "variants.h"

/* clang-format off */
#define KERNELS(X)                                                                             \
  X(linear, sound) X(linear, no_bias) X(linear, empty_sum) X(linear, by_worker)                \
  X(linear, restless) X(linear, by_batch) X(linear, half_sums) X(linear, half_sound)           \
  X(linear, tiny_sound) X(linear, tiny_wrong) X(linear, wide_sound) X(linear, wide_wrong)      \
  X(linear, huge_sound) X(linear, huge_wrong) X(linear, packed_sound) X(linear, packed_wrong)  \
  X(look_up, sound) X(look_up, clamps) X(look_up, low_half)
/* clang-format on */

enum { KERNELS(AS_NUMBER) };

static kw_status prepare(const kw_call* call, kw_prepared* prepared, int fault) {
  (void)call, (void)prepared, (void)fault;
  return KW_OK;
}

static double from_half(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                      : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                     : ldexp(fraction, -24);
  return bits >> 15 ? -size : size;
}

static uint16_t to_half(double value) {
  if (isnan(value)) return 0x7E00;
  const int exponent = fabs(value) < 0x1p-14 ? -14 : ilogb(fmin(fabs(value), 0x1p16));
  const double bits = (exponent + 14) * 1024 + rint(ldexp(fabs(value), 10 - exponent));
  return (uint16_t)(value < 0 ? 0x8000 : 0) | (uint16_t)fmin(bits, 0x7C00);
}

static double load(const kw_tensor* tensor, int64_t i) {
  return tensor->dtype == KW_F16 ? from_half(((uint16_t*)tensor->data)[i])
                                 : ((float*)tensor->data)[i];
}

/* A packed weight holds its elements in reverse. */
static kw_status pack(const kw_call* call, kw_packed* packed) {
  const int64_t count = kw_numel(call->inputs[1]);
  packed->size = count * sizeof(float);
  packed->tag = 1;
  for (int64_t i = 0; packed->data && i < count; ++i) {
    ((float*)packed->data)[i] = (float)load(call->inputs[1], count - 1 - i);
  }
  return KW_OK;
}

/* The sum is kept in f32 parts, and every way of choosing the parts is accurate enough. */
static double dot(const kw_call* call, int64_t row, int64_t column, int parts, int fault) {
  const kw_tensor *x = call->inputs[0], *w = call->inputs[1];
  const int64_t depth = w->dims[1], last = w->dims[0] * depth - 1;
  const int reversed = w->packing != 0 && fault != linear_packed_wrong;
  double total = 0;
  for (int part = 0; part < parts; ++part) {
    double sum = 0;
    for (int64_t k = part; k < depth; k += parts) {
      const int64_t i = column * depth + k;
      sum += load(x, row * depth + k) * load(w, reversed ? last - i : i);
      if (fault == linear_half_sums) sum = from_half(to_half(sum));
    }
    total += (float)sum;
  }
  return total;
}

static kw_status linear(const kw_call* call, int fault) {
  static int runs = 0;
  const kw_tensor *bias = call->inputs[2], *y = call->outputs[0];
  const int64_t columns = call->inputs[1]->dims[0], count = kw_numel(y);
  const int wrong_corner =
      fault == linear_tiny_wrong || fault == linear_wide_wrong || fault == linear_huge_wrong;
  int parts = 1;
  if (fault == linear_by_worker) parts = call->services->threads;
  if (fault == linear_restless) parts = 1 + runs++ % 2;
  if (fault == linear_by_batch) parts = count == columns ? 2 : 1;
  if (fault == linear_empty_sum && call->inputs[1]->dims[1] == 0) return KW_OK;
  for (int64_t i = 0; i < count; ++i) {
    double value = dot(call, i / columns, i % columns, parts, fault);
    if (bias && fault != linear_no_bias) value += load(bias, i % columns);
    if (wrong_corner && i == count - 1) value += 1;
    if (y->dtype == KW_F16) {
      ((uint16_t*)y->data)[i] = to_half(value);
    } else {
      ((float*)y->data)[i] = (float)value;
    }
  }
  return KW_OK;
}

static kw_status look_up(const kw_call* call, int fault) {
  const kw_tensor *x = call->inputs[0], *index = call->inputs[1];
  for (int64_t i = 0; i < index->dims[0]; ++i) {
    int64_t from = ((int64_t*)index->data)[i];
    if (fault == look_up_low_half) from = (int32_t)from;
    if (fault == look_up_clamps && (from < 0 || from >= x->dims[0])) from = 0;
    if (from < 0 || from >= x->dims[0]) return kw_fail(call, KW_OUT_OF_RANGE, "a bad index");
    ((float*)call->outputs[0]->data)[i] = ((float*)x->data)[from];
  }
  return KW_OK;
}

KERNELS(AS_KERNEL)

static const kw_kernel packing_sound = {
    sizeof(kw_kernel), "linear_packs_sound", run_linear_packed_sound, 0, 0, pack};
static const kw_kernel packing_wrong = {
    sizeof(kw_kernel), "linear_packs_wrong", run_linear_packed_wrong, 0, 0, pack};

KW_PROVIDER(KERNELS(AS_POINTER) & packing_sound, &packing_wrong)
