#include "contract/value.h"

#include <fmt/core.h>

#include "core/tensor.h"
#include "core/text.h"

namespace keyway::host {

std::string_view Describe(Type type) {
  constexpr std::string_view kNames[] = {"nothing",       "an integer", "a real number",
                                         "true or false", "a choice",   "a list of integers",
                                         "a tensor"};
  return kNames[static_cast<size_t>(type)];
}

std::string Format(const Value& value) {
  switch (value.type) {
    case Type::kInt: return std::to_string(value.integer);
    case Type::kReal: return fmt::format("{}", value.real);
    case Type::kBool: return value.integer != 0 ? "true" : "false";
    case Type::kEnum: return std::string(value.text);
    case Type::kList: return Format(value.list);
    case Type::kTensor:
      if (value.tensors.empty()) break;
      return Join(Collect(value.tensors, [](const kw_tensor& t) { return Format(Shape(t)); }), " ");
    case Type::kUnset: break;
  }
  return "absent";
}

}  // namespace keyway::host
