// The values of the rule language.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "core/dims.h"

namespace keyway::host {

enum class Type : uint8_t { kUnset, kInt, kReal, kBool, kEnum, kList, kTensor };

// "an integer"
std::string_view Describe(Type type);

// Wherever a real is expected an integer will do, so integers fill in `real` as well.
struct Value {
  static Value Int(int64_t i) { return {Type::kInt, i, static_cast<double>(i)}; }
  static Value Real(double r) { return {Type::kReal, 0, r}; }
  static Value Bool(bool b) { return {Type::kBool, b}; }
  static Value Enum(std::string_view text) { return {Type::kEnum, 0, 0, text}; }
  static Value List(const Dims& list) { return {Type::kList, 0, 0, {}, list}; }
  // One tensor, or all of a variadic operand's; none if the operand is absent.
  static Value Tensors(std::span<const kw_tensor> tensors) {
    return {Type::kTensor, 0, 0, {}, {}, tensors};
  }

  Type type = Type::kUnset;
  int64_t integer = 0;
  double real = 0;
  std::string_view text;  // Owned by a contract.
  Dims list;
  std::span<const kw_tensor> tensors;
};

// As a call string has it, but for lists, which are in brackets. A tensor shows its shape.
std::string Format(const Value& value);

}  // namespace keyway::host
