#include "core/dtype.h"

#include "core/tensor.h"
#include "core/text.h"
#include "keyway/provider.hpp"

namespace keyway::host {

DTypes::DTypes()
    : types_{{"f32", KW_F32, 0},    {"f64", KW_F64, 28}, {"f16", KW_F16, 1},  {"bf16", KW_BF16, 30},
             {"f8e4m3", KW_F8E4M3}, {"i8", KW_I8, 24},   {"i16", KW_I16, 25}, {"i32", KW_I32, 26},
             {"i64", KW_I64, 27},   {"u8", KW_U8},       {"u32", KW_U32},     {"bool", KW_BOOL}} {}

Status DTypes::Declare(std::string_view name, int64_t block_length, int64_t block_bytes,
                       std::optional<uint32_t> gguf_type) {
  constexpr int64_t kLargest = 0xFFFF;
  if (block_length < 2 || block_length > kLargest || block_bytes < 1 || block_bytes > kLargest) {
    return Fail(KW_LIMIT,
                "block type \"{0}\" needs a block_length of 2 to {1} and block_bytes of 1 to {1}",
                name, kLargest);
  }
  const kw_dtype dtype = kw::BlockDType(name, block_length, block_bytes);
  for (const NamedDType& known : types_) {
    if (known.name == name && known.dtype == dtype) return {};
    if (known.name == name || known.dtype == dtype) {
      return Fail(KW_BAD_DATA, "block type \"{}\" clashes with the dtype \"{}\"; rename it", name,
                  known.name);
    }
    if (gguf_type && known.gguf_type == gguf_type) {
      return Fail(KW_BAD_DATA, "block type \"{}\" has the gguf_type of \"{}\", {}; give it another",
                  name, known.name, *gguf_type);
    }
  }
  types_.push_back({std::string(name), dtype, gguf_type});
  return {};
}

Result<kw_dtype> DTypes::Find(std::string_view name) const {
  for (const NamedDType& known : types_) {
    if (known.name == name) return known.dtype;
  }
  return Fail(KW_NOT_FOUND, "unknown dtype \"{}\"{}", name,
              DidYouMean(name, Collect(types_, &NamedDType::name)));
}

std::string DTypes::Name(kw_dtype dtype) const {
  if (dtype == KW_NONE) return "none";
  const auto known = std::ranges::find(types_, dtype, &NamedDType::dtype);
  return known != types_.end() ? known->name : fmt::format("dtype({:#x})", dtype);
}

std::string DTypes::Describe(const kw_tensor& tensor) const {
  return Present(tensor) ? Name(tensor.dtype) + Format(Shape(tensor)) : "-";
}

}  // namespace keyway::host
