// What verification needs of block types. It knows none of them, and learns what blocks stand for
// from their `dequantize` kernel: the reference's, or else that of the pack that defines the type.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "evidence/inputs.h"
#include "loader/registry.h"

namespace keyway::host {

class BlockCodec {
 public:
  // Both outlive it.
  BlockCodec(const Registry& registry, const Services& services)
      : registry_(registry), services_(services) {}

  // Random bytes stand for values of any size, which swamp every sum. This replaces each block of a
  // contiguous tensor with one whose values are around 1. Blocks that were equal stay so.
  void Tame(const kw_tensor& blocks);

  // How the blocks of a DECODED output are worse than its tolerance allows, if they are.
  std::optional<std::string> Judge(const Call& call, const Claim& claim, size_t output,
                                   const kw_tensor& source, const kw_tensor& expected,
                                   const kw_tensor& actual) const;

  Result<OwnedTensor> Decode(const kw_tensor& blocks) const;

 private:
  // For each block, the sum of the squares of its values' differences from `source`.
  Result<std::vector<double>> SquaredErrors(const kw_tensor& blocks, const kw_tensor& source) const;
  Result<std::vector<std::string>> FindTameBlocks(kw_dtype dtype) const;

  const Registry& registry_;
  const Services& services_;
  std::map<kw_dtype, std::vector<std::string>> tame_;
};

}  // namespace keyway::host
