// Matches the shapes of a call's inputs with their patterns.
#include <algorithm>

#include "contract/bind.h"

namespace keyway::host {
namespace {

using Entry = ShapePattern::Entry;

bool HasRest(const ShapePattern& pattern) {
  return std::ranges::count(pattern.entries, Entry::kRest, &Entry::kind) > 0;
}

// The shape that `shape` should be, with each entry's part of it replaced by expect(entry, part).
template <class Expect>
Result<Dims> Expected(const ShapePattern& pattern, Ints shape, Expect expect) {
  const size_t rest = shape.size() + 1 - pattern.entries.size();
  Dims expected;
  for (const Entry& entry : pattern.entries) {
    const Ints part = shape.first(entry.kind == Entry::kRest ? rest : 1);
    shape = shape.subspan(part.size());
    const Value value =
        KW_TRY(expect(entry, entry.kind == Entry::kRest ? Value::List(part) : Value::Int(part[0])));
    for (const int64_t dim : value.type == Type::kList ? value.list : Dims{value.integer})
      expected.push_back(dim);
  }
  return expected;
}

// Calls expected(pattern, shape) for each input that is present, and compares.
template <class Expected>
Status CheckInputs(const Call& call, Expected expected) {
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (!Present(call.inputs[i])) continue;
    const Input& input = call.op->inputs[call.DeclaredInput(i)];
    const Dims shape = Shape(call.inputs[i]);
    const Result<Dims> wanted = expected(input.shape, shape);
    if (wanted && *wanted == shape) continue;
    return Fail(wanted ? KW_INVALID_ARGUMENT : wanted.error().code,
                "{} is {}, but must be \"{}\"{}", input.name, Format(shape), input.shape.text,
                wanted
                    ? "; given the rest of the call, the nearest valid shape is " + Format(*wanted)
                    : ": " + wanted.error().message);
  }
  return {};
}

}  // namespace

Status BindDims(Call& call) {
  call.dims.resize(call.op->dims.size());
  return CheckInputs(call, [&](const ShapePattern& pattern, const Dims& shape) -> Result<Dims> {
    if (pattern.whole) return shape;
    const size_t rank = pattern.entries.size() - (HasRest(pattern) ? 1 : 0);
    if (HasRest(pattern) ? shape.size() < rank : shape.size() != rank) {
      return Fail(KW_INVALID_ARGUMENT, "it needs rank {}{}", rank,
                  HasRest(pattern) ? " or more" : "");
    }
    return Expected(pattern, shape, [&](const Entry& entry, const Value& part) -> Result<Value> {
      if (entry.slot < 0) return part;
      Value& dim = call.dims[call.op->symbols[entry.slot].index];
      if (dim.type == Type::kUnset) dim = part;
      return dim;
    });
  });
}

Status CheckComputedDims(const Call& call) {
  return CheckInputs(call, [&](const ShapePattern& pattern, const Dims& shape) -> Result<Dims> {
    if (pattern.whole) return KW_TRY(pattern.whole.Eval(call)).list;
    return Expected(pattern, shape, [&](const Entry& entry, const Value& part) -> Result<Value> {
      return entry.computed ? entry.computed.Eval(call) : part;
    });
  });
}

}  // namespace keyway::host
