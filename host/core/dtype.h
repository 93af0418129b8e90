// The names of dtypes.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/result.h"
#include "keyway/abi/tensor.h"

namespace keyway::host {

struct NamedDType {
  std::string name;
  kw_dtype dtype;
  // The number that stands for it in GGUF files.
  std::optional<uint32_t> gguf_type;
};

// The scalar dtypes, and the block types that contracts have declared.
class DTypes {
 public:
  DTypes();

  // Declaring the same type twice is harmless; declaring a name in two ways is an error.
  Status Declare(std::string_view name, int64_t block_length, int64_t block_bytes,
                 std::optional<uint32_t> gguf_type = {});

  Result<kw_dtype> Find(std::string_view name) const;
  // "none" for KW_NONE.
  std::string Name(kw_dtype dtype) const;
  // "f32[2,3]", or "-" for an absent operand.
  std::string Describe(const kw_tensor& tensor) const;

  // Scalars first, f32 at their head.
  std::span<const NamedDType> all() const { return types_; }
  std::span<const NamedDType> blocks() const { return all().subspan(scalar_count_); }

 private:
  std::vector<NamedDType> types_;
  size_t scalar_count_ = types_.size();
};

}  // namespace keyway::host
