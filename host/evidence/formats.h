// The ranges and precisions of the scalar dtypes.
#pragma once

#include <cfloat>
#include <cstdint>

#include "keyway/abi/tensor.h"

namespace keyway::host {

struct FloatFormat {
  double smallest() const { return smallest_normal * epsilon; }

  double epsilon, smallest_normal, largest;
};

constexpr FloatFormat FloatFormatOf(kw_dtype dtype) {
  switch (dtype) {
    case KW_F64: return {DBL_EPSILON, DBL_MIN, DBL_MAX};
    case KW_F16: return {0x1p-10, 0x1p-14, 65504};
    case KW_BF16: return {0x1p-7, FLT_MIN, 0x1.FEp127};
    case KW_F8E4M3: return {0x1p-3, 0x1p-6, 448};
    default: return {FLT_EPSILON, FLT_MIN, FLT_MAX};
  }
}

struct IntegerRange {
  int64_t min, max;
};

constexpr IntegerRange IntegerRangeOf(kw_dtype dtype) {
  switch (dtype) {
    case KW_BOOL: return {0, 1};
    case KW_I8: return {INT8_MIN, INT8_MAX};
    case KW_I16: return {INT16_MIN, INT16_MAX};
    case KW_I32: return {INT32_MIN, INT32_MAX};
    case KW_U8: return {0, UINT8_MAX};
    case KW_U32: return {0, UINT32_MAX};
    default: return {INT64_MIN, INT64_MAX};
  }
}

}  // namespace keyway::host
