// The scalar dtypes, by their names in Keyway, in NumPy and PyTorch, and in DLPack.
#pragma once

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>

#include "keyway/abi/tensor.h"

namespace keyway::python {

struct Scalar {
  using Code = nanobind::dlpack::dtype_code;

  kw_dtype dtype;
  const char* name;
  const char* library_name;
  Code code;
};

inline constexpr std::array<Scalar, 12> kScalars = {{
    {KW_F32, "f32", "float32", Scalar::Code::Float},
    {KW_F64, "f64", "float64", Scalar::Code::Float},
    {KW_F16, "f16", "float16", Scalar::Code::Float},
    {KW_BF16, "bf16", "bfloat16", Scalar::Code::Bfloat},
    {KW_F8E4M3, "f8e4m3", "float8_e4m3fn", Scalar::Code::Float8_E4M3FN},
    {KW_I8, "i8", "int8", Scalar::Code::Int},
    {KW_I16, "i16", "int16", Scalar::Code::Int},
    {KW_I32, "i32", "int32", Scalar::Code::Int},
    {KW_I64, "i64", "int64", Scalar::Code::Int},
    {KW_U8, "u8", "uint8", Scalar::Code::UInt},
    {KW_U32, "u32", "uint32", Scalar::Code::UInt},
    {KW_BOOL, "bool", "bool", Scalar::Code::Bool},
}};

// Its position in kScalars, or the size of that for a block type.
inline size_t ScalarIndex(kw_dtype dtype) {
  return std::ranges::find(kScalars, dtype, &Scalar::dtype) - kScalars.begin();
}

}  // namespace keyway::python
