// The type rules of the rule language.
#pragma once

#include <span>
#include <string_view>

#include "contract/function.h"

namespace keyway::host {

// Whether a value of one type can stand where another is expected.
bool Fits(Type given, Type expected);

// The type that can hold either, as the branches of ?: need.
Result<Type> Common(Type a, Type b);

struct Overload {
  const Function* function;
  Type result;
};

// The entry of `table` that takes these arguments.
Result<Overload> Resolve(std::span<const Function> table, std::string_view name,
                         std::span<const Type> arguments);

}  // namespace keyway::host
