// The values that a block stands for, one element at a time from the definition of its type.
#pragma once

#include <cstddef>

#include "common/blocks/layouts.h"

namespace keyway::reference {

// Writes the KW_BLOCK_LENGTH(dtype) values of one block of a bundled type. The formats define them
// by f32 arithmetic, so they are exact as floats.
void DecodeBlock(kw_dtype dtype, const std::byte* block, float* values);

}  // namespace keyway::reference
