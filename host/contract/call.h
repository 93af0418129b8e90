// Calls: what a caller asks for, and the same once it has passed its op's rules. This is the only
// place where shapes are inferred or checked.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "contract/catalogue.h"
#include "core/tensor.h"

namespace keyway::host {

// An attribute as given. Text is read as whatever type the attribute has.
struct Argument {
  std::string name;
  Value value;
  std::optional<std::string> text;
};

struct Request {
  const Op* op = nullptr;
  // Trailing absent operands may be left out.
  std::vector<kw_tensor> inputs;
  // Outputs that are left out, or absent, are inferred: contiguous, and with no data. The others
  // are checked, and keep their strides.
  std::vector<kw_tensor> outputs;
  std::vector<Argument> arguments;
  // Bit i says that input i never changes.
  uint64_t constants = 0;
};

// A call that obeys its op's rules.
struct Call final : Scope {
  Result<Value> Get(int slot) const override;

  Key key() const;
  // The declared input that inputs[i] belongs to, which differs only for a variadic one.
  int DeclaredInput(size_t i) const { return static_cast<int>(std::min(i, op->inputs.size() - 1)); }
  // Operands are counted through the inputs, and then the outputs.
  const kw_tensor& operand(size_t i) const {
    return i < inputs.size() ? inputs[i] : outputs[i - inputs.size()];
  }
  kw_tensor& operand(size_t i) {
    return i < inputs.size() ? inputs[i] : outputs[i - inputs.size()];
  }
  const std::string& OperandName(size_t i) const {
    return i < inputs.size() ? op->inputs[DeclaredInput(i)].name
                             : op->outputs[i - inputs.size()].name;
  }
  // A caller may set bits past the last input, and those say nothing of the outputs.
  bool IsConstant(size_t i) const {
    return i < std::min<size_t>(inputs.size(), 64) && (constants >> i & 1) != 0;
  }
  // Whether any output has elements. If none has, no kernel runs.
  bool HasResult() const { return !AllEmpty(outputs); }
  // A request that binds to this call. It can be edited to make a similar one.
  Request ToRequest() const;

  const Op* op = nullptr;
  // A place for every declared operand; a variadic one takes all the rest.
  std::vector<kw_tensor> inputs, outputs;
  // In the op's order, with defaults filled in. An enum has its position in `integer`.
  std::vector<Value> attributes;
  std::vector<Value> dims;
  // Bit i says that attribute i has its default value.
  uint64_t defaulted = 0;
  uint64_t constants = 0;
};

// Checks a request and infers its outputs. An error shows the rule that is broken, and the nearest
// valid choice where there is one. No data is read.
Result<Call> Bind(const Request& request, const DTypes& dtypes);
// The same, but quicker when it fails, since it does not search for a valid choice.
Result<Call> BindQuietly(const Request& request, const DTypes& dtypes);

}  // namespace keyway::host
