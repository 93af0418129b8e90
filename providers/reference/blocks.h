// Converts between blocks and their values, straight from the definitions of the types.
#pragma once

#include <cstddef>

#include "common/blocks/layouts.h"

namespace keyway::reference {

// Writes the KW_BLOCK_LENGTH(dtype) values of one block of a bundled type. The formats define them
// by f32 arithmetic, so they are exact as floats.
void DecodeBlock(kw_dtype dtype, const std::byte* block, float* values);
// The reverse, for finite values and a type in blocks::Encodable.
void EncodeBlock(kw_dtype dtype, const float* values, std::byte* block);

// The same for `length` elements, which are a whole number of blocks.
void DecodeRun(kw_dtype dtype, const std::byte* blocks, int64_t length, float* values);
void EncodeRun(kw_dtype dtype, const float* values, int64_t length, std::byte* blocks);

// Fails, naming the first offender, unless each element of an f32 operand is finite.
kw_status CheckEncodable(kw::Call call, const char* name, kw::Tensor x);

}  // namespace keyway::reference
