// The dtypes that an op admits, and the keys that they fan out to.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "contract/expr.h"
#include "core/dtype.h"

namespace keyway::host {

struct Op;

// One dtype for each input and then each output, KW_NONE where absent. Unlike the written form of a
// key, it has a place for an output that updates an input.
using OperandDTypes = std::vector<kw_dtype>;

struct Key {
  const Op* op = nullptr;
  int32_t device = KW_DEVICE_CPU;
  OperandDTypes dtypes;

  friend bool operator==(const Key&, const Key&) = default;
};

// As users see them: "f32", "none", "f32". An output that updates an input is left out.
std::vector<std::string> DTypeNames(const Key& key, const DTypes& dtypes);
// "rms_norm(f32, none, none, f32)"
std::string Format(const Key& key, const DTypes& dtypes);

// "cpu", "cuda"
std::string DeviceName(int32_t kind);
Result<int32_t> FindDevice(std::string_view name);

// The dtypes that one operand may have, given the others'.
class DTypeUnion {
 public:
  // `operands` names the op's inputs and then its outputs. An unknown dtype is KW_NOT_FOUND.
  static Result<DTypeUnion> Parse(std::string_view text, std::span<const std::string> operands,
                                  const DTypes& dtypes);

  const std::string& text() const { return text_; }
  // The operands that it refers to.
  std::vector<int> references() const;
  // In the order written, each once. `others` holds the dtypes of the operands referred to.
  std::vector<kw_dtype> Choices(std::span<const kw_dtype> others, const DTypes& dtypes) const;
  // The same, into a vector whose memory is used again.
  void Choices(std::span<const kw_dtype> others, const DTypes& dtypes,
               std::vector<kw_dtype>& choices) const;

 private:
  struct Term {
    enum Kind { kDType, kBlock, kSameAs, kPromoted } kind;
    kw_dtype dtype = KW_NONE;
    int operand = -1;
  };

  std::string text_;
  std::vector<Term> terms_;
};

// Unions for some operands, written "x: f32, w: f16 | bf16".
using NamedUnions = std::vector<std::pair<int, DTypeUnion>>;
Result<NamedUnions> ParseNamedUnions(std::string_view text, std::span<const std::string> operands,
                                     const DTypes& dtypes);

// A union for every operand: an op's main signature, or one of its combinations.
struct Signature {
  // Fails if same_as goes in a circle.
  static Result<Signature> Make(std::vector<DTypeUnion> unions,
                                std::span<const std::string> operands);

  std::vector<DTypeUnion> unions;
  // The operands, each after those that it refers to.
  std::vector<int> order;
};

// Every key of one of the op's signatures, with and without each optional input. KW_LIMIT if there
// are more than a provider could serve.
Result<std::vector<OperandDTypes>> FanOut(const Op& op, const Signature& signature,
                                          const DTypes& dtypes);

}  // namespace keyway::host
