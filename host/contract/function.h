// The operators and helpers of the rule language.
#pragma once

#include <span>
#include <string_view>

#include "contract/value.h"
#include "core/result.h"

namespace keyway::host {

using Values = std::span<const Value>;

struct Function {
  std::string_view name;
  // A letter for each parameter, and a '*' if the last may repeat:
  //   i integer   r real or integer   b boolean   e enum   l list   t tensor
  //   a integer or list   n number or list   x anything but a tensor
  std::string_view parameters;
  // One of the first six letters, or '=' for the type that the arguments have in common.
  char result;
  // Null for a helper that draws at random, which the scope answers.
  Result<Value> (*apply)(Values arguments);
};

// A name may have several entries; the first whose parameters fit is the one.
std::span<const Function> Operators();
std::span<const Function> Helpers();

// What both tables are built from.

Error Overflow();
// Appends, unless the list is full.
Status Append(Dims& list, int64_t value);
// A position in a list of `size`, which counts from the end if it is negative.
Result<size_t> Position(int64_t index, size_t size);
// Applies `integers` to two integers, or to lists by element; and `reals` if either is a real.
Result<Value> Arithmetic(Values arguments, Result<int64_t> (*integers)(int64_t, int64_t),
                         double (*reals)(double, double));
Result<int64_t> Add(int64_t a, int64_t b);
Result<int64_t> Subtract(int64_t a, int64_t b);
Result<int64_t> Multiply(int64_t a, int64_t b);
Result<int64_t> FloorDivide(int64_t a, int64_t b);

}  // namespace keyway::host
