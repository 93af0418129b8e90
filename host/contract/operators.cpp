// The operators of the rule language. The lazy ones (&&, || and ?:) are in expr.cpp.
#include <algorithm>
#include <cmath>
#include <functional>

#include "contract/function.h"
#include "core/tensor.h"

namespace keyway::host {
namespace {

bool IsList(const Value& value) { return value.type == Type::kList; }

// An integer stands for a list of itself.
int64_t Element(const Value& value, size_t i) {
  return IsList(value) ? value.list[i] : value.integer;
}
size_t Length(const Value& a, const Value& b) { return (IsList(a) ? a : b).list.size(); }
bool LengthsDiffer(const Value& a, const Value& b) {
  return IsList(a) && IsList(b) && a.list.size() != b.list.size();
}

Result<int64_t> Remainder(int64_t a, int64_t b) {
  if (b == 0) return Fail(KW_INVALID_ARGUMENT, "an integer is divided by zero");
  const int64_t remainder = b == -1 ? 0 : a % b;
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

template <auto kIntegers, class Reals>
Result<Value> Binary(Values v) {
  return Arithmetic(v, kIntegers, [](double a, double b) { return Reals()(a, b); });
}

struct FlooredRemainder {
  double operator()(double a, double b) const { return a - std::floor(a / b) * b; }
};

template <class Compare>
bool Holds(const Value& a, const Value& b) {
  if (a.type == Type::kEnum) return Compare()(a.text, b.text);
  if (a.type == Type::kReal || b.type == Type::kReal) return Compare()(a.real, b.real);
  if (!IsList(a) && !IsList(b)) return Compare()(a.integer, b.integer);
  if (LengthsDiffer(a, b)) return false;
  for (size_t i = 0; i < Length(a, b); ++i) {
    if (!Compare()(Element(a, i), Element(b, i))) return false;
  }
  return true;
}

template <class Compare, bool kHolds = true>
Result<Value> Comparison(Values v) {
  return Value::Bool(Holds<Compare>(v[0], v[1]) == kHolds);
}

Result<Value> Negate(Values v) {
  const Value product[] = {v[0], Value::Int(-1)};
  return Binary<Multiply, std::multiplies<>>(product);
}

// Integers are elements, and lists are spliced in.
Result<Value> MakeList(Values v) {
  Dims list;
  for (const Value& part : v) {
    for (size_t i = 0; i < (IsList(part) ? part.list.size() : 1); ++i)
      KW_TRY(Append(list, Element(part, i)));
  }
  return Value::List(list);
}

Result<Value> Index(Values v) {
  return Value::Int(v[0].list[KW_TRY(Position(v[1].integer, v[0].list.size()))]);
}

Result<Value> Take(Values v) {
  Dims taken;
  for (const int64_t index : v[1].list)
    taken.push_back(v[0].list[KW_TRY(Position(index, v[0].list.size()))]);
  return Value::List(taken);
}

Result<Value> Slice(Values v) {
  const auto size = static_cast<int64_t>(v[0].list.size());
  const auto bound = [&](int64_t i) { return std::clamp<int64_t>(i < 0 ? i + size : i, 0, size); };
  if (v[3].integer < 1) return Fail(KW_INVALID_ARGUMENT, "a slice's step must be positive");
  Dims slice;
  for (int64_t i = bound(v[1].integer); i < bound(v[2].integer); i += std::min(v[3].integer, size))
    slice.push_back(v[0].list[i]);
  return Value::List(slice);
}

Result<Value> ShapeOf(Values v) {
  if (v[0].tensors.empty()) return Fail(KW_INVALID_ARGUMENT, "an absent operand has no shape");
  return Value::List(Shape(v[0].tensors[0]));
}

constexpr auto kEqual = Comparison<std::equal_to<>>;
constexpr auto kUnequal = Comparison<std::equal_to<>, false>;

constexpr Function kOperators[] = {
    {"+", "nn", '=', Binary<Add, std::plus<>>},
    {"-", "nn", '=', Binary<Subtract, std::minus<>>},
    {"-", "n", '=', Negate},
    {"*", "nn", '=', Binary<Multiply, std::multiplies<>>},
    {"/", "nn", '=', Binary<FloorDivide, std::divides<>>},
    {"%", "nn", '=', Binary<Remainder, FlooredRemainder>},
    {"==", "nn", 'b', kEqual},
    {"==", "bb", 'b', kEqual},
    {"==", "ee", 'b', kEqual},
    {"!=", "nn", 'b', kUnequal},
    {"!=", "bb", 'b', kUnequal},
    {"!=", "ee", 'b', kUnequal},
    {"<", "nn", 'b', Comparison<std::less<>>},
    {"<=", "nn", 'b', Comparison<std::less_equal<>>},
    {">", "nn", 'b', Comparison<std::greater<>>},
    {">=", "nn", 'b', Comparison<std::greater_equal<>>},
    {"!", "b", 'b', [](Values v) -> Result<Value> { return Value::Bool(v[0].integer == 0); }},
    {"[,]", "", 'l', MakeList},
    {"[,]", "a*", 'l', MakeList},
    {"[]", "li", 'i', Index},
    {"[]", "ll", 'l', Take},
    {"[:]", "liii", 'l', Slice},
    {".shape", "t", 'l', ShapeOf},
};

}  // namespace

std::span<const Function> Operators() { return kOperators; }

Error Overflow() { return Fail(KW_LIMIT, "an integer overflows 64 bits"); }

Status Append(Dims& list, int64_t value) {
  if (list.size() == Dims::kCapacity)
    return Fail(KW_LIMIT, "a list is over the limit of {} integers", Dims::kCapacity);
  list.push_back(value);
  return {};
}

Result<size_t> Position(int64_t index, size_t size) {
  const auto length = static_cast<int64_t>(size);
  if (index < -length || index >= length)
    return Fail(KW_INVALID_ARGUMENT, "position {} is outside a list of {}", index, size);
  return static_cast<size_t>(index < 0 ? index + length : index);
}

Result<Value> Arithmetic(Values arguments, Result<int64_t> (*integers)(int64_t, int64_t),
                         double (*reals)(double, double)) {
  const Value &a = arguments[0], &b = arguments[1];
  if (a.type == Type::kReal || b.type == Type::kReal) return Value::Real(reals(a.real, b.real));
  if (!IsList(a) && !IsList(b)) return Value::Int(KW_TRY(integers(a.integer, b.integer)));
  if (LengthsDiffer(a, b))
    return Fail(KW_INVALID_ARGUMENT, "{} and {} differ in length", Format(a), Format(b));
  Dims list;
  for (size_t i = 0; i < Length(a, b); ++i)
    list.push_back(KW_TRY(integers(Element(a, i), Element(b, i))));
  return Value::List(list);
}

Result<int64_t> Add(int64_t a, int64_t b) {
  if (__builtin_add_overflow(a, b, &a)) return Overflow();
  return a;
}

Result<int64_t> Subtract(int64_t a, int64_t b) {
  if (__builtin_sub_overflow(a, b, &a)) return Overflow();
  return a;
}

Result<int64_t> Multiply(int64_t a, int64_t b) {
  if (__builtin_mul_overflow(a, b, &a)) return Overflow();
  return a;
}

Result<int64_t> FloorDivide(int64_t a, int64_t b) {
  if (b == 0) return Fail(KW_INVALID_ARGUMENT, "an integer is divided by zero");
  if (b == -1) return Subtract(0, a);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

}  // namespace keyway::host
