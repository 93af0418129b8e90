/* The block type log4.q: a scale, and 32 codes that each stand for a power of two times it. */
#include <keyway/provider.h>
#include <string.h>

enum { LENGTH = 32 };

/* Blocks may lie at any address, so every field is bytes. */
typedef struct {
  unsigned char scale[sizeof(float)];
  unsigned char codes[LENGTH / 2]; /* The low nibble comes first. */
} block;

/* Bit 3 is the sign, and the others count halvings. */
static float value_of(unsigned code) {
  return (code & 8 ? -1.0F : 1.0F) / (float)(1 << (code & 7));
}

static kw_status dequantize_log4(const kw_call* call) {
  const block* blocks = call->inputs[0]->data;
  float* y = call->outputs[0]->data;
  const int64_t count = kw_numel(call->outputs[0]) / LENGTH;
  for (int64_t b = 0; b < count; ++b) {
    float scale;
    memcpy(&scale, blocks[b].scale, sizeof scale);
    for (int i = 0; i < LENGTH; ++i) {
      y[b * LENGTH + i] = scale * value_of(blocks[b].codes[i / 2] >> (i % 2 * 4));
    }
  }
  return KW_OK;
}

static const kw_kernel dequantize = {
    .struct_size = sizeof(kw_kernel), .entry_point = "dequantize_log4.q", .run = dequantize_log4};
KW_PROVIDER(&dequantize)
