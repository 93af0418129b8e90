// Reads a run of a contiguous operand into doubles, for kernels that use each value many times.
#pragma once

#include <algorithm>
#include <cstdint>

#include "reference/array.h"
#include "reference/blocks.h"

namespace keyway::reference {

// In a block type, the run is whole blocks.
inline void ReadRun(Array from, int64_t first, int64_t count, double* to) {
  const int64_t length = KW_BLOCK_LENGTH(from.dtype());
  for (int64_t i = 0; i < count; i += length) {
    if (length == 1) {
      to[i] = from[first + i];
      continue;
    }
    float values[blocks::kLongest];
    DecodeBlock(from.dtype(), from.data() + (first + i) / length * KW_BLOCK_BYTES(from.dtype()),
                values);
    std::copy_n(values, length, to + i);
  }
}

}  // namespace keyway::reference
