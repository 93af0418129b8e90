// Gives a call's attributes their values.
#include <algorithm>

#include "contract/bind.h"
#include "contract/function.h"
#include "contract/typing.h"
#include "core/text.h"

namespace keyway::host {
namespace {

// An unset value if the text is not of that type.
Result<Value> Read(Type type, std::string_view text) {
  if (type == Type::kEnum && !ParseNumber<int64_t>(text)) return Value::Enum(text);
  if (type == Type::kBool)
    return text == "true" || text == "false" ? Value::Bool(text == "true") : Value();
  if (type == Type::kList) {
    if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
    Dims list;
    for (const std::string_view part : Split(text, ",")) {
      const auto element = ParseNumber<int64_t>(part);
      if (!element) return Value();
      KW_TRY(Append(list, *element));
    }
    return Value::List(list);
  }
  if (const auto integer = ParseNumber<int64_t>(text); integer && text != "-0")
    return Value::Int(*integer);
  const auto real = ParseNumber<double>(text);
  return real ? Value::Real(*real) : Value();
}

Result<Value> Convert(const Attribute& attribute, const Argument& argument) {
  Value value = argument.text ? KW_TRY(Read(attribute.type, *argument.text)) : argument.value;
  if (attribute.type == Type::kList && value.type == Type::kInt)
    value = Value::List({value.integer});
  // A choice may be given by its position.
  if (value.type == Type::kInt && value.integer >= 0 &&
      value.integer < std::ssize(attribute.choices)) {
    value = Value::Enum(attribute.choices[value.integer]);
  }
  if (!Fits(value.type, attribute.type)) {
    const std::string hint = attribute.type == Type::kList   ? ", such as 0,2"
                             : attribute.type == Type::kEnum ? ": " + Join(attribute.choices)
                                                             : "";
    return Fail(KW_INVALID_ARGUMENT, "it is \"{}\", but must be {}{}",
                argument.text ? *argument.text : Format(value), Describe(attribute.type), hint);
  }
  if (attribute.type == Type::kReal && !attribute.keeps_integers) return Value::Real(value.real);
  if (attribute.type != Type::kEnum) return value;
  const auto choice = std::ranges::find(attribute.choices, value.text);
  if (choice == attribute.choices.end()) {
    return Fail(KW_INVALID_ARGUMENT, "it is \"{}\", but must be one of {}{}", value.text,
                Join(attribute.choices), DidYouMean(value.text, attribute.choices));
  }
  return Value{Type::kEnum, choice - attribute.choices.begin(), 0, *choice};
}

Result<Value> Default(const Attribute& attribute, const Call& call) {
  if (attribute.required())
    return Fail(KW_INVALID_ARGUMENT, "it is required; give it {}", Describe(attribute.type));
  if (!attribute.fallback) return Value();
  const Value value = KW_TRY(attribute.fallback.Eval(call));
  return Convert(attribute, {attribute.name, value});
}

// Bit for bit: -0 is not 0, and an integer is not a real.
bool Same(const Value& a, const Value& b) { return a.type == b.type && Format(a) == Format(b); }

}  // namespace

Status BindAttributes(const Request& request, Call& call) {
  const std::vector<Attribute>& attributes = call.op->attributes;
  call.attributes.resize(attributes.size());
  for (const Argument& argument : request.arguments) {
    if (argument.name == kTo) continue;
    const auto attribute = std::ranges::find(attributes, argument.name, &Attribute::name);
    if (attribute == attributes.end()) {
      const std::vector<std::string> names = Collect(attributes, &Attribute::name);
      return Fail(KW_INVALID_ARGUMENT, "there is no attribute \"{}\"; it takes {}{}", argument.name,
                  names.empty() ? "none" : Join(names), DidYouMean(argument.name, names));
    }
    Value& value = call.attributes[attribute - attributes.begin()];
    if (value.type != Type::kUnset)
      return Fail(KW_INVALID_ARGUMENT, "{} is given twice; give it once", argument.name);
    if (argument.text || argument.value.type != Type::kUnset)
      value = KW_TRY(Convert(*attribute, argument).In(argument.name));
  }
  for (size_t i = 0; i < attributes.size(); ++i) {
    Value& value = call.attributes[i];
    if (value.type == Type::kUnset) {
      value = KW_TRY(Default(attributes[i], call).In(attributes[i].name));
      call.defaulted |= uint64_t{1} << i;
    } else if (attributes[i].fallback && attributes[i].fallback.slots().empty()) {
      const Result<Value> fallback = Default(attributes[i], call);
      if (fallback && Same(*fallback, value)) call.defaulted |= uint64_t{1} << i;
    }
  }
  return {};
}

}  // namespace keyway::host
