// Converts dense runs of blocks to floats and back, out of line. Nothing needs any alignment.
#pragma once

#include <cstddef>
#include <cstdint>

#include "keyway/abi/tensor.h"

namespace keyway::cpu {

// `count` is in blocks.
using Decoder = void (*)(const std::byte* blocks, int64_t count, float* values);
// The values are finite.
using Encoder = void (*)(const float* values, int64_t count, std::byte* blocks);

// Null unless the type is one of blocks::All, or of blocks::Encodable.
Decoder DecoderOf(kw_dtype dtype);
Encoder EncoderOf(kw_dtype dtype);

}  // namespace keyway::cpu
