#include "evidence/sketch.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/text.h"
#include "evidence/resize.h"

namespace keyway::host {
namespace {

using Entry = ShapePattern::Entry;

// Short to print, and still not exact in binary.
double ThreeDecimals(double value) { return std::round(value * 1000) / 1000; }

Error Unusable() { return {KW_INVALID_ARGUMENT, {}}; }

// Gives each name a value when it is first asked for.
class Drawing final : public Scope {
 public:
  Drawing(Sketch& sketch, const Key& key, const Claim& claim, const Hints& hints)
      : sketch_(sketch),
        key_(key),
        op_(*key.op),
        claim_(claim),
        hints_(hints),
        random_(sketch.seed),
        names_(op_.symbols.size()),
        tensors_(op_.inputs.size()) {}

  Result<Request> MakeRequest() const {
    Request request{&op_};
    for (int slot = 0; slot < std::ssize(op_.symbols); ++slot) {
      const Symbol& symbol = op_.symbols[slot];
      if (symbol.role == Symbol::Role::kInput) {
        const std::span<const kw_tensor> tensors = KW_TRY(Get(slot)).tensors;
        request.inputs.insert(request.inputs.end(), tensors.begin(), tensors.end());
        if (tensors.empty()) request.inputs.emplace_back();
      } else if (symbol.role == Symbol::Role::kAttribute) {
        const Value value = KW_TRY(Get(slot));
        if (!names_[slot].left_out) request.arguments.push_back({symbol.name, value, {}});
      }
    }
    sketch_.sizes.resize(next_size_);
    return request;
  }

  Result<Value> Get(int slot) const override {
    Name& name = names_[slot];
    if (name.value) return *name.value;
    // A dim may be asked for again by the very sample_shape that was asked to supply it.
    const bool is_dim = op_.symbols[slot].role == Symbol::Role::kDim;
    if (++name.depth > (is_dim ? 2 : 1)) return Unusable();
    const Value value = KW_TRY(Make(slot));
    --name.depth;
    if (!name.value) name.value = value;
    return *name.value;
  }

  Result<Value> Draw(std::string_view helper, std::span<const Value> arguments) const override {
    if (helper == "size") return Value::Int(Size());
    if (helper == "pick") return random_.Pick(arguments);
    if (helper == "between") return Between(arguments[0], arguments[1]);
    if (helper == "some_broadcast") return Value::List(SomeBroadcast(arguments[0].list));
    const int64_t rank = arguments[0].integer;
    if (rank < 0 || rank > KW_MAX_RANK) return Unusable();
    return Value::List(helper == "some_shape" ? SomeShape(rank) : SomeAxes(rank));
  }

 private:
  struct Name {
    std::optional<Value> value;
    int depth = 0;
    bool left_out = false;
  };

  Result<Value> Make(int slot) const {
    const Symbol& symbol = op_.symbols[slot];
    switch (symbol.role) {
      case Symbol::Role::kInput: return MakeInput(symbol.index);
      case Symbol::Role::kAttribute: return MakeAttribute(slot, op_.attributes[symbol.index]);
      case Symbol::Role::kDim: return MakeDim(slot, op_.dims[symbol.index]);
      case Symbol::Role::kLet: return op_.lets[symbol.index].Eval(*this);
      case Symbol::Role::kOutput: break;
    }
    return Unusable();
  }

  int64_t Size() const {
    if (next_size_ == sketch_.sizes.size()) {
      // Not from random_, which must give the same numbers however many sizes are given.
      Random random(sketch_.seed + 1 + next_size_);
      const bool steered = !hints_.empty() && random.Chance(0.3);
      sketch_.sizes.push_back(steered ? hints_.Draw(random) : random.Between(1, sketch_.longest));
    }
    return sketch_.sizes[next_size_++];
  }

  Result<Value> Between(const Value& low, const Value& high) const {
    if (low.type == Type::kInt && high.type == Type::kInt) {
      return Value::Int(random_.Between(low.integer, high.integer));
    }
    if (low.type != Type::kList && high.type != Type::kList) {
      const double value = random_.Uniform(low.real, high.real);
      const double rounded = ThreeDecimals(value);
      return Value::Real(rounded >= low.real && rounded <= high.real ? rounded : value);
    }
    const auto at = [](const Value& bound, size_t i) {
      return bound.type == Type::kList ? bound.list[i] : bound.integer;
    };
    Dims list = low.type == Type::kList ? low.list : high.list;
    for (size_t i = 0; i < list.size(); ++i) list[i] = random_.Between(at(low, i), at(high, i));
    return Value::List(list);
  }

  Dims SomeShape(int64_t rank) const {
    Dims shape;
    while (std::ssize(shape) < rank) shape.push_back(Size());
    return shape;
  }

  Dims SomeAxes(int64_t rank) const {
    Dims axes;
    for (int64_t axis = 0; axis < rank; ++axis)
      axes.push_back(random_.Chance(0.3) ? axis - rank : axis);
    random_.Shuffle(axes);
    const int64_t count = random_.Between(rank == 0 || random_.Chance(0.1) ? 0 : 1, rank);
    return Ints(axes).first(count);
  }

  Dims SomeBroadcast(const Dims& shape) const {
    Dims result =
        Ints(shape).subspan(random_.Chance(0.3) ? random_.Between(0, std::ssize(shape)) : 0);
    for (int64_t& length : result) {
      if (random_.Chance(0.35)) length = 1;
    }
    return result;
  }

  // Operands' nameless "..." mostly agree or broadcast, since that is what rules tend to ask.
  Dims NamelessAxes() const {
    if (!common_axes_) {
      common_axes_ = SomeShape(sketch_.rank);
      return random_.Chance(0.85) ? *common_axes_ : SomeBroadcast(*common_axes_);
    }
    if (random_.Chance(0.55)) return *common_axes_;
    return random_.Chance(0.9) ? SomeBroadcast(*common_axes_) : SomeShape(random_.Between(0, 3));
  }

  // What an input's last axis must be a multiple of. The first input stands in for the outputs.
  int64_t BlockLength(int input) const {
    int64_t length = std::max<int64_t>(KW_BLOCK_LENGTH(key_.dtypes[input]), 1);
    for (size_t i = op_.inputs.size(); input == 0 && i < key_.dtypes.size(); ++i) {
      length = std::max(length, KW_BLOCK_LENGTH(key_.dtypes[i]));
    }
    return length;
  }

  bool Steered(int slot) const {
    return !hints_.empty() && std::ranges::count(claim_.when.slots(), slot) > 0 &&
           random_.Chance(0.8);
  }

  Result<Value> MakeDim(int slot, const Dim& dim) const {
    const bool is_list = op_.symbols[slot].type == Type::kList;
    if (!is_list && Steered(slot)) return Value::Int(hints_.Draw(random_, slot));
    int64_t unit = 1;
    for (int i = 0; i < std::ssize(op_.inputs); ++i) {
      const Input& input = op_.inputs[i];
      const auto& entries = input.shape.entries;
      if (key_.dtypes[i] == KW_NONE || std::ranges::count(entries, slot, &Entry::slot) == 0)
        continue;
      if (entries.back().slot == slot) unit = std::max(unit, BlockLength(i));
      // Inputs are the first symbols.
      if (input.sample_shape && !dim.sample && names_[i].depth == 0) KW_TRY(Get(i));
      if (names_[slot].value) return *names_[slot].value;
    }
    if (is_list) return dim.sample ? dim.sample.Eval(*this) : Value::List(SomeShape(sketch_.rank));
    return Value::Int(RoundUp(dim.sample ? KW_TRY(dim.sample.Eval(*this)).integer : Size(), unit));
  }

  // Gives the pattern's dims the values that they have in `shape`, unless they have one already.
  void BindDims(const ShapePattern& pattern, const Dims& shape) const {
    if (shape.size() + 1 < pattern.entries.size()) return;
    Ints left = shape;
    for (const Entry& entry : pattern.entries) {
      const bool rest = entry.kind == Entry::kRest;
      const size_t count = rest ? shape.size() + 1 - pattern.entries.size() : 1;
      if (count > left.size()) return;
      if (entry.slot >= 0 && !names_[entry.slot].value) {
        names_[entry.slot].value = rest ? Value::List(left.first(count)) : Value::Int(left[0]);
      }
      left = left.subspan(count);
    }
  }

  Result<Dims> MakeShape(const Input& input) const {
    if (input.sample_shape) {
      const Dims shape = KW_TRY(input.sample_shape.Eval(*this)).list;
      BindDims(input.shape, shape);
      return shape;
    }
    if (input.shape.whole) return KW_TRY(input.shape.whole.Eval(*this)).list;
    Dims shape;
    for (const Entry& entry : input.shape.entries) {
      const Value value = entry.kind == Entry::kComputed ? KW_TRY(entry.computed.Eval(*this))
                          : entry.slot >= 0              ? KW_TRY(Get(entry.slot))
                                                         : Value::List(NamelessAxes());
      for (const int64_t length : value.type == Type::kList ? value.list : Dims{value.integer}) {
        if (shape.size() == KW_MAX_RANK) return Unusable();
        shape.push_back(length);
      }
    }
    return shape;
  }

  Result<Value> MakeInput(int index) const {
    const Input& input = op_.inputs[index];
    const kw_dtype dtype = key_.dtypes[index];
    std::vector<kw_tensor>& tensors = tensors_[index];
    const int64_t count = dtype == KW_NONE ? 0 : input.variadic ? random_.Between(1, 4) : 1;
    Dims shape;
    for (int64_t i = 0, free_axis = 0; i < count; ++i) {
      if (i == 0 || input.sample_shape) {
        shape = KW_TRY(MakeShape(input));
        free_axis = random_.Between(0, std::ssize(shape) - 1);
      } else if (!shape.empty()) {
        shape[free_axis] = Size();
      }
      if (!shape.empty())
        shape[shape.size() - 1] = RoundUp(shape[shape.size() - 1], BlockLength(index));
      tensors.push_back(KW_TRY(MakeTensor(dtype, shape)));
    }
    return Value::Tensors(tensors);
  }

  Result<Value> MakeAttribute(int slot, const Attribute& attribute) const {
    const auto fallback = [&]() -> Result<Value> {
      return attribute.fallback ? attribute.fallback.Eval(*this) : Value();
    };
    const bool unknown = op_.symbols[slot].index >= static_cast<int64_t>(claim_.known_attributes);
    names_[slot].left_out = !attribute.required() && (unknown || random_.Chance(0.3));
    if (names_[slot].left_out) return fallback();
    if (attribute.type == Type::kInt && Steered(slot))
      return Value::Int(hints_.Draw(random_, slot));
    if (attribute.sample) return attribute.sample.Eval(*this);

    Value value = KW_TRY(fallback());
    switch (attribute.type) {
      case Type::kBool: return Value::Bool(random_.Chance(0.5));
      case Type::kEnum:
        return Value::Enum(
            attribute.choices[random_.Between(0, std::ssize(attribute.choices) - 1)]);
      case Type::kInt: return Value::Int(value.integer + random_.Between(-3, 3));
      case Type::kList:
        if (!attribute.fallback) value.list = SomeShape(sketch_.rank);
        for (int64_t& item : value.list) item += random_.Between(0, 2);
        return Value::List(value.list);
      default:
        return Value::Real(std::isnormal(value.real)
                               ? value.real * random_.Pick(std::array{0.3, 0.7, 1.9, 3.0})
                               : ThreeDecimals(random_.Uniform(-2, 2)));
    }
  }

  Sketch& sketch_;
  const Key& key_;
  const Op& op_;
  const Claim& claim_;
  const Hints& hints_;
  // Asking a scope for a name is const to the one who asks.
  mutable Random random_;
  mutable std::vector<Name> names_;
  mutable std::vector<std::vector<kw_tensor>> tensors_;
  mutable std::optional<Dims> common_axes_;
  mutable size_t next_size_ = 0;
};

}  // namespace

Hints::Hints(const Claim& claim) {
  constexpr int64_t kLargest = int64_t{1} << 26;
  if (!claim.when) return;
  const std::vector<Symbol>& symbols = claim.op->symbols;
  int slot = -1;
  for (const std::string_view word : Split(claim.when.text(), " \t\r\n+-*/%=!<>&|?:,.()[]")) {
    const auto symbol = std::ranges::find(symbols, word, &Symbol::name);
    if (symbol != symbols.end()) slot = static_cast<int>(symbol - symbols.begin());
    const int64_t value = ParseNumber<int64_t>(word).value_or(0);
    if (value > 0 && value <= kLargest) hints_.push_back({slot, value});
  }
}

int64_t Hints::Draw(Random& random, int slot) const {
  std::vector<Hint> own = hints_;
  std::erase_if(own, [&](const Hint& hint) { return hint.slot != slot; });
  const int64_t value = random.Pick(own.empty() || random.Chance(0.1) ? hints_ : own).value;
  return random.Pick(std::array{value, value, value, value, value, value + 1, value - 1,
                                value * random.Between(2, 5), random.Between(1, value)});
}

std::optional<Call> Draw(Sketch& sketch, const Key& key, const Claim& claim, const Hints& hints,
                         const DTypes& dtypes) {
  const Drawing drawing(sketch, key, claim, hints);
  Result<Request> request = drawing.MakeRequest();
  return request ? BindAt(*std::move(request), key, dtypes) : std::nullopt;
}

}  // namespace keyway::host
