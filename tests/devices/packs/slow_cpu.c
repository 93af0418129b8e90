/* Takes the bundled cpu provider's name, so that a simulated device has something to beat. */
#include <keyway/provider.h>
#include <unistd.h>

static kw_status unary(const kw_call* call, int negate) {
  const float* x = call->inputs[0]->data;
  float* y = call->outputs[0]->data;
  const int64_t count = kw_numel(call->inputs[0]);
  for (int64_t i = 0; i < count; ++i) y[i] = negate ? -x[i] : x[i] < 0 ? 0 : x[i];
  if (count > 1000) usleep((count < 1000000 ? count : 1000000) / 5);
  return KW_OK;
}

static kw_status relu(const kw_call* call) { return unary(call, 0); }
static kw_status neg(const kw_call* call) { return unary(call, 1); }

static const kw_kernel relu_f32 = {sizeof(kw_kernel), "relu_f32", relu};
static const kw_kernel neg_f32 = {sizeof(kw_kernel), "neg_f32", neg};
KW_PROVIDER(&relu_f32, &neg_f32)
