/* Kernels that pass verification, and then are slow, decline or fail. With WRONG, none is right. */
#include <stdlib.h>

#include "variants.h"

#define KERNELS(X) \
  X(negate, steady) X(negate, patchy) X(negate, fussy) X(rectify, steady) X(rectify, slow)

enum { KERNELS(AS_NUMBER) };

/* No generated case has this value or this length. */
enum { kUnlucky = 1313 };

static kw_status prepare(const kw_call* call, kw_prepared* prepared, int variant) {
  (void)prepared;
  const int declined = variant == negate_fussy && kw_numel(call->inputs[0]) == kUnlucky;
  return declined ? kw_fail(call, KW_DECLINED, "that length is unlucky") : KW_OK;
}

static kw_status map(const kw_call* call, int passes, float below, float above) {
  const float* x = call->inputs[0]->data;
  volatile float* y = call->outputs[0]->data;
  const int64_t count = kw_numel(call->inputs[0]);
#ifdef WRONG
  above *= 2;
#endif
  for (int pass = 0; pass < passes; ++pass) {
    for (int64_t i = 0; i < count; ++i) y[i] = x[i] < 0 ? (below ? below * x[i] : 0) : above * x[i];
  }
  return KW_OK;
}

static kw_status negate(const kw_call* call, int variant) {
  const int64_t count = kw_numel(call->inputs[0]);
  if (variant == negate_fussy && *(float*)call->inputs[0]->data == kUnlucky) {
    return kw_fail(call, KW_FAILED, "that value is unlucky");
  }
  /* Elsewhere the patchy one is the faster, by more than any noise. */
  const int passes = variant != negate_patchy ? 3 : count >= 1000 && count < 30000 ? 30 : 1;
  return map(call, passes, -1, -1);
}

static kw_status rectify(const kw_call* call, int variant) {
  return map(call, variant == rectify_slow ? 10 : 1, 0, 1);
}

KERNELS(AS_KERNEL)
KW_PROVIDER(KERNELS(AS_POINTER))
