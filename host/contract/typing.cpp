#include "contract/typing.h"

#include <algorithm>

#include "core/text.h"

namespace keyway::host {
namespace {

Type TypeOf(char letter) { return static_cast<Type>(std::string_view("irbelt").find(letter) + 1); }

bool Takes(char letter, Type type) {
  switch (letter) {
    case 'a': return type == Type::kInt || type == Type::kList;
    case 'n': return Fits(type, Type::kReal) || type == Type::kList;
    case 'x': return type != Type::kTensor;
    default: return Fits(type, TypeOf(letter));
  }
}

bool Takes(std::string_view parameters, std::span<const Type> arguments) {
  const bool repeats = parameters.ends_with('*');
  if (repeats) parameters.remove_suffix(1);
  if (repeats ? arguments.size() < parameters.size() : arguments.size() != parameters.size())
    return false;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!Takes(parameters[std::min(i, parameters.size() - 1)], arguments[i])) return false;
  }
  // Lists hold integers, so they do not mix with reals.
  return std::ranges::count(arguments, Type::kList) == 0 ||
         std::ranges::count(arguments, Type::kReal) == 0;
}

std::string DescribeParameter(char letter) {
  switch (letter) {
    case 'a': return "an integer or a list";
    case 'n': return "a number or a list";
    case 'x': return "any value";
    case '*': return "...";
    default: return std::string(Describe(TypeOf(letter)));
  }
}

Result<Type> ResultOf(const Function& function, std::span<const Type> arguments) {
  if (function.result != '=') return TypeOf(function.result);
  const bool by_element = function.parameters[0] != 'x';
  if (by_element && std::ranges::count(arguments, Type::kList) > 0) return Type::kList;
  Type common = arguments[0];
  for (const Type type : arguments) common = KW_TRY(Common(common, type));
  return common;
}

}  // namespace

bool Fits(Type given, Type expected) {
  return given == expected || (given == Type::kInt && expected == Type::kReal);
}

Result<Type> Common(Type a, Type b) {
  if (Fits(a, b)) return b;
  if (Fits(b, a)) return a;
  return Fail(KW_BAD_DATA, "one choice is {} and another is {}", Describe(a), Describe(b));
}

Result<Overload> Resolve(std::span<const Function> table, std::string_view name,
                         std::span<const Type> arguments) {
  for (const Function& function : table) {
    if (function.name == name && Takes(function.parameters, arguments)) {
      return Overload{&function, KW_TRY(ResultOf(function, arguments))};
    }
  }
  const auto named = std::ranges::find(table, name, &Function::name);
  if (named == table.end()) {
    return Fail(KW_NOT_FOUND, "unknown helper \"{}\"{}", name,
                DidYouMean(name, Collect(table, &Function::name)));
  }
  return Fail(KW_BAD_DATA, "\"{}\" takes ({}), not ({})", name,
              Join(Collect(named->parameters, DescribeParameter)),
              Join(Collect(arguments, [](Type type) { return Describe(type); })));
}

}  // namespace keyway::host
