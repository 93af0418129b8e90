/* A pack's rms_norm. Where FAULTY is 1, it forgets the weight of each row's last element. */
#include <keyway/provider.h>
#include <math.h>

static kw_status rms_norm(const kw_call* call) {
  const kw_tensor *x = call->inputs[0], *weight = call->inputs[1], *bias = call->inputs[2];
  const int64_t length = x->dims[x->rank - 1];
  for (int64_t start = 0; start < kw_numel(x); start += length) {
    const float* row = (const float*)x->data + start;
    double squares = 0;
    for (int64_t i = 0; i < length; ++i) squares += (double)row[i] * row[i];
    const double scale = 1 / sqrt(squares / (double)length + call->attrs[0]->real);
    for (int64_t i = 0; i < length; ++i) {
      double y = row[i] * scale;
      if (weight && !(FAULTY && i + 1 == length)) y *= ((const float*)weight->data)[i];
      if (bias) y += ((const float*)bias->data)[i];
      ((float*)call->outputs[0]->data)[start + i] = (float)y;
    }
  }
  return KW_OK;
}

static const kw_kernel kNorm = {sizeof(kw_kernel), "rms_norm_f32", rms_norm};
KW_PROVIDER(&kNorm)
