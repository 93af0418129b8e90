/* The kernels of probe.textproto. Each fails loudly if the host breaks a promise. */
#include <keyway/provider.h>

static kw_status map(const kw_call* call, float (*function)(float)) {
  const float* x = call->inputs[0]->data;
  float* y = call->outputs[0]->data;
  const int64_t count = kw_numel(call->inputs[0]);
  if (x < y + count && y < x + count) return kw_fail(call, KW_FAILED, "the operands overlap");
  for (int64_t i = 0; i < count; ++i) y[i] = function(x[i]);
  return KW_OK;
}

static float negate(float x) { return -x; }
static float square(float x) { return x * x; }
static float magnitude(float x) { return __builtin_fabsf(x); }

static kw_status run_neg(const kw_call* call) {
  const uintptr_t both = (uintptr_t)call->inputs[0]->data | (uintptr_t)call->outputs[0]->data;
  return both % 64 == 0 ? map(call, negate) : kw_fail(call, KW_FAILED, "an operand is misaligned");
}
static kw_status run_sqr(const kw_call* call) { return map(call, square); }
static kw_status run_abs(const kw_call* call) { return map(call, magnitude); }

static const kw_kernel neg = {sizeof(kw_kernel), "neg_f32", run_neg};
static const kw_kernel sqr = {sizeof(kw_kernel), "sqr_f32", run_sqr};
static const kw_kernel absolute = {sizeof(kw_kernel), "abs_f32", run_abs};

KW_PROVIDER(&neg, &sqr, &absolute)
