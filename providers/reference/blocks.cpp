// quantize and dequantize.
#include "reference/blocks.h"

#include <cinttypes>
#include <cmath>

#include "common/registry.h"

namespace keyway::reference {

void DecodeRun(kw_dtype dtype, const std::byte* blocks, int64_t length, float* values) {
  for (int64_t e = 0; e < length; e += KW_BLOCK_LENGTH(dtype), blocks += KW_BLOCK_BYTES(dtype))
    DecodeBlock(dtype, blocks, values + e);
}

void EncodeRun(kw_dtype dtype, const float* values, int64_t length, std::byte* blocks) {
  for (int64_t e = 0; e < length; e += KW_BLOCK_LENGTH(dtype), blocks += KW_BLOCK_BYTES(dtype))
    EncodeBlock(dtype, values + e, blocks);
}

kw_status CheckEncodable(kw::Call call, const char* name, kw::Tensor x) {
  for (int64_t i = 0; i < x.numel(); ++i) {
    if (const float value = x.data<float>()[i]; !std::isfinite(value)) {
      return call.Fail(KW_OUT_OF_RANGE,
                       "element %" PRId64 " of %s is %f, but blocks hold only finite values", i,
                       name, value);
    }
  }
  return KW_OK;
}

namespace {

kw_status Quantize(kw::Call call) {
  const kw::Tensor x = call.input(0), q = call.output();
  if (const kw_status status = CheckEncodable(call, "x", x)) return status;
  EncodeRun(q.dtype(), x.data<float>(), x.numel(), q.data());
  return KW_OK;
}

void Dequantize(kw::Call call) {
  const kw::Tensor q = call.input(0);
  DecodeRun(q.dtype(), q.data(), q.numel(), call.output().data<float>());
}

KEYWAY_KERNELS(kw::Kernel<Quantize>("quantize"), kw::Kernel<Dequantize>("dequantize"));

}  // namespace
}  // namespace keyway::reference
