// The named helpers of the rule language. docs/contracts.md says what each gives.
#include <algorithm>
#include <bitset>
#include <cmath>

#include "contract/function.h"
#include "core/tensor.h"

namespace keyway::host {
namespace {

using Answer = Result<Value>;

Result<const kw_tensor*> First(const Value& operand) {
  if (operand.tensors.empty())
    return Fail(KW_INVALID_ARGUMENT, "an operand that it needs is absent");
  return operand.tensors.data();
}

int64_t Numel(const kw_tensor& tensor) { return kw_numel(&tensor); }

template <int64_t (*kMeasure)(const kw_tensor&)>
Answer Total(Values v) {
  int64_t total = 0;
  for (const Value& operand : v) {
    for (const kw_tensor& tensor : operand.tensors) total = KW_TRY(Add(total, kMeasure(tensor)));
  }
  return Value::Int(total);
}

template <auto kCombine, int64_t kStart>
Answer Fold(Values v) {
  int64_t result = kStart;
  for (const int64_t element : v[0].list) result = KW_TRY(kCombine(result, element));
  return Value::Int(result);
}

Answer Min(Values v) {
  return Arithmetic(
      v, [](int64_t a, int64_t b) -> Result<int64_t> { return std::min(a, b); },
      [](double a, double b) { return std::min(a, b); });
}

Answer Max(Values v) {
  return Arithmetic(
      v, [](int64_t a, int64_t b) -> Result<int64_t> { return std::max(a, b); },
      [](double a, double b) { return std::max(a, b); });
}

Answer Abs(Values v) {
  const Value twice[] = {v[0], v[0]};
  return Arithmetic(
      twice, [](int64_t a, int64_t) { return Multiply(a, a < 0 ? -1 : 1); },
      [](double a, double) { return std::fabs(a); });
}

Answer CeilDiv(Values v) {
  const auto divide = [](int64_t a, int64_t b) -> Result<int64_t> {
    return Subtract(0, KW_TRY(FloorDivide(KW_TRY(Subtract(0, a)), b)));
  };
  return Arithmetic(v, divide, nullptr);
}

Answer Whole(double value) {
  if (!(std::fabs(value) < 0x1p63)) return Fail(KW_LIMIT, "{} is not a 64-bit integer", value);
  return Value::Int(static_cast<int64_t>(value));
}

// first, first + step, ...
Answer Sequence(int64_t first, int64_t step, int64_t count) {
  Dims list;
  for (int64_t i = 0; i < count; ++i) KW_TRY(Append(list, first + i * step));
  return Value::List(list);
}

Answer With(Values v) {
  Dims list = v[0].list;
  list[KW_TRY(Position(v[1].integer, list.size()))] = v[2].integer;
  return Value::List(list);
}

Answer BroadcastShapes(Values v) {
  Dims result =
      std::ranges::max_element(v, {}, [](const Value& shape) { return shape.list.size(); })->list;
  for (const Value& shape : v) {
    int64_t* dim = result.end() - shape.list.size();
    for (const int64_t own : shape.list) {
      if (*dim == 1) *dim = own;
      if (own != 1 && own != *dim) {
        return Fail(KW_INVALID_ARGUMENT,
                    "{} does not broadcast with {}: from the end, dims must be equal or 1",
                    Format(shape), Format(result));
      }
      ++dim;
    }
  }
  return Value::List(result);
}

Answer BroadcastsTo(Values v) {
  const Dims &from = v[0].list, &to = v[1].list;
  return Value::Bool(from.size() <= to.size() &&
                     std::equal(from.begin(), from.end(), to.end() - from.size(),
                                [](int64_t a, int64_t b) { return a == 1 || a == b; }));
}

Result<std::bitset<Dims::kCapacity>> AxisSet(const Value& axes, int64_t rank) {
  std::bitset<Dims::kCapacity> set;
  for (const int64_t axis : axes.type == Type::kList ? axes.list : Dims{axes.integer}) {
    const size_t position = KW_TRY(Position(axis, std::clamp<int64_t>(rank, 0, Dims::kCapacity)));
    if (set[position]) return Fail(KW_INVALID_ARGUMENT, "axis {} is repeated", axis);
    set[position] = true;
  }
  return set;
}

Answer ReducedShape(Values v) {
  const Dims& shape = v[0].list;
  const auto reduced = KW_TRY(AxisSet(v[1], static_cast<int64_t>(shape.size())));
  Dims result;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!reduced[axis] || v[2].integer != 0) result.push_back(reduced[axis] ? 1 : shape[axis]);
  }
  return Value::List(result);
}

Answer ConcatShape(Values v) {
  const Dims first = Shape(*KW_TRY(First(v[0])));
  const size_t axis = KW_TRY(Position(v[1].integer, first.size()));
  Dims result = first;
  result[axis] = 0;
  for (const kw_tensor& part : v[0].tensors) {
    Dims others = Shape(part);
    if (others.size() == first.size()) others[axis] = first[axis];
    if (others != first) {
      return Fail(KW_INVALID_ARGUMENT, "{} and {} may differ only on axis {}", Format(first),
                  Format(Shape(part)), axis);
    }
    result[axis] = KW_TRY(Add(result[axis], part.dims[axis]));
  }
  return Value::List(result);
}

constexpr Function kHelpers[] = {
    {"rank", "t", 'i', [](Values v) -> Answer { return Value::Int(KW_TRY(First(v[0]))->rank); }},
    {"numel", "t", 'i', Total<Numel>},
    {"bytes", "t*", 'i', Total<ByteSize>},
    {"block_length", "t", 'i',
     [](Values v) -> Answer { return Value::Int(KW_BLOCK_LENGTH(KW_TRY(First(v[0]))->dtype)); }},
    {"len", "l", 'i', [](Values v) -> Answer { return Value::Int(std::ssize(v[0].list)); }},
    {"sum", "l", 'i', Fold<Add, 0>},
    {"prod", "l", 'i', Fold<Multiply, 1>},
    {"min", "nn", '=', Min},
    {"max", "nn", '=', Max},
    {"abs", "n", '=', Abs},
    {"ceil_div", "aa", '=', CeilDiv},
    {"real", "r", 'r', [](Values v) -> Answer { return Value::Real(v[0].real); }},
    {"sqrt", "r", 'r', [](Values v) -> Answer { return Value::Real(std::sqrt(v[0].real)); }},
    {"log2", "r", 'r', [](Values v) -> Answer { return Value::Real(std::log2(v[0].real)); }},
    {"isnan", "r", 'b', [](Values v) -> Answer { return Value::Bool(std::isnan(v[0].real)); }},
    {"isfinite", "r", 'b',
     [](Values v) -> Answer { return Value::Bool(std::isfinite(v[0].real)); }},
    {"ceil", "r", 'i', [](Values v) { return Whole(std::ceil(v[0].real)); }},
    {"floor", "r", 'i', [](Values v) { return Whole(std::floor(v[0].real)); }},
    {"repeat", "ii", 'l', [](Values v) { return Sequence(v[0].integer, 0, v[1].integer); }},
    {"range", "i", 'l', [](Values v) { return Sequence(0, 1, v[0].integer); }},
    {"with", "lii", 'l', With},
    {"broadcast_shapes", "l*", 'l', BroadcastShapes},
    {"broadcasts_to", "ll", 'b', BroadcastsTo},
    {"valid_axes", "ai", 'b',
     [](Values v) -> Answer {
       return Value::Bool(static_cast<bool>(AxisSet(v[0], v[1].integer)));
     }},
    {"reduced_shape", "lab", 'l', ReducedShape},
    {"concat_shape", "ti", 'l', ConcatShape},

    {"size", "", 'i', nullptr},
    {"between", "nn", '=', nullptr},
    {"pick", "x*", '=', nullptr},
    {"some_shape", "i", 'l', nullptr},
    {"some_axes", "i", 'l', nullptr},
    {"some_broadcast", "l", 'l', nullptr},
};

}  // namespace

std::span<const Function> Helpers() { return kHelpers; }

}  // namespace keyway::host
