// The rules of canonical form. Each keeps a result but for rounding, and leads to a form that is
// simpler, or that reads older terms, so rewriting ends.
#include "graph/fusion/canon.h"

#include <cmath>

#include "keyway/cpp/scalar.hpp"

namespace keyway::host::fusion {
namespace {

// Whether it can be moved past other operations without making or hiding a zero or an infinity.
bool IsTame(double factor) { return std::abs(factor) > 0x1p-60 && std::abs(factor) < 0x1p60; }

void CountAxesFromTheFront(Form& form, int64_t rank) {
  // A pack's op may mean something else by these names.
  if (!form.op->provider.empty()) return;
  for (size_t i = 0; i < form.attributes.size(); ++i) {
    const std::string& name = form.op->attributes[i].name;
    Value& value = form.attributes[i];
    if (name == "axis" && value.integer < 0) value = Value::Int(value.integer + rank);
    if (name != "axes") continue;
    for (int64_t& axis : value.list) axis += axis < 0 ? rank : 0;
    std::ranges::sort(value.list);
  }
}

// What `fill` makes of a value.
Value AsElementOf(kw_dtype dtype, const Value& value) {
  int64_t element = 0;
  if (value.type == Type::kInt && !kw::IsFloat(dtype)) {
    kw::StoreInteger(dtype, &element, value.integer);
  } else {
    kw::Store(dtype, &element, value.real);
  }
  return ElementAt(dtype, &element);
}

}  // namespace

Value ElementAt(kw_dtype dtype, const void* data) {
  return kw::IsFloat(dtype) ? Value::Real(kw::Load(dtype, data))
                            : Value::Int(kw::LoadInteger(dtype, data));
}

TermId Canon::Apply(Form form, Ints shape) {
  if (form.op == fill_) return Uniform(form.dtype, shape, form.attributes[1]);
  if (!form.inputs.empty() && form.inputs[0] != kNoId)
    CountAxesFromTheFront(form, terms_[form.inputs[0]].layout.rank);
  TermId term = terms_.Find(form);
  if (term != kNoId) return term;
  term = Respell(form, shape);
  if (term == kNoId) term = HoistFactors(form, shape);
  if (term == kNoId) term = HoistReshapes(form, shape);
  if (term == kNoId) term = DropBroadcasts(form, shape);
  if (term == kNoId) term = terms_.AddCore(form.dtype, shape);
  terms_.Attach(std::move(form), term);
  return term;
}

TermId Canon::Look(TermId source, const View& view) {
  const Term& from = terms_[source];
  // What it shows depends on where things lie, which terms do not say.
  if (view.kind == View::Kind::kStrided) return terms_.AddCore(from.dtype, view.shape);
  if (const Value* value = UniformValue(source)) return Uniform(from.dtype, view.shape, *value);
  if (const TermId term = terms_.Look(source, view); term != kNoId) return term;

  Form form{contiguize_, from.dtype, {terms_.Unscaled(source)}, {}, Form::kCopy};
  TermId copy = terms_.Find(form);
  if (copy == kNoId) terms_.Attach(form, copy = terms_.AddCore(from.dtype, from.shape()));
  terms_.NoteSource(copy, form.inputs[0]);
  copy = terms_.Scale(copy, from.factor);
  terms_.NoteSource(copy, source);
  return terms_.Look(copy, view);
}

TermId Canon::Uniform(kw_dtype dtype, Ints shape, const Value& value) {
  Form form{fill_, dtype, {}, {Value::List(shape), AsElementOf(dtype, value)}};
  TermId term = terms_.Find(form);
  if (term == kNoId) terms_.Attach(std::move(form), term = terms_.AddCore(dtype, shape));
  return term;
}

TermId Canon::Respell(const Form& form, Ints shape) {
  const Op* const op = form.op;
  const TermId x = form.inputs.empty() ? kNoId : form.inputs[0];
  if (op == contiguize_) return x;
  if (op == cast_) return RespellCast(form, shape);
  if (op == neg_) return Affine(x, -1, 0);
  if (op == affine_) return RespellAffine(x, form.attributes[0].real, form.attributes[1].real);
  if (op == powi_) {
    const int64_t exp = form.attributes[0].integer;
    return exp == 1 ? x : exp == 2 ? Map(sqr_, x) : exp == -1 ? Map(recip_, x) : kNoId;
  }
  if (op == recip_) {
    const Form* root = Definition(x, sqrt_);
    return root != nullptr ? Map(rsqrt_, root->inputs[0]) : kNoId;
  }
  if (op == add_ || op == sub_ || op == mul_ || op == div_ || op == pow_) {
    const TermId term = RespellConstant(form, shape);
    if (term != kNoId) return term;
    return op == add_ ? RespellMask(form, shape) : RespellProduct(form, shape);
  }
  if (op == where_ || op == masked_fill_ || op == ne_) return RespellChoice(form, shape);
  return IsReduction(op) ? RespellReduction(form, shape) : kNoId;
}

// The canonical affine only adds, and to a term that has no factor.
TermId Canon::RespellAffine(TermId x, double mul, double add) {
  const double factor = mul * terms_[x].factor;
  if (!IsTame(factor)) return kNoId;
  if (add == 0) return terms_.Scale(x, mul);
  const TermId unscaled = terms_.Unscaled(x);
  if ((unscaled == x && mul == 1) || !IsTame(add)) return kNoId;
  return terms_.Scale(Affine(unscaled, 1, add / factor), factor);
}

TermId Canon::RespellConstant(const Form& form, Ints shape) {
  for (const int slot : {1, 0}) {
    const Value* const constant = UniformValue(form.inputs[slot]);
    if (constant == nullptr) continue;
    const double c = constant->real;
    if (!std::isfinite(c)) continue;
    const TermId x = Look(form.inputs[1 - slot], {View::Kind::kBroadcast, shape});
    if (form.op == add_) return Affine(x, 1, c);
    if (form.op == sub_) return slot == 1 ? Affine(x, 1, -c) : Affine(x, -1, c);
    if (form.op == mul_) return Affine(x, c, 0);
    if (form.op == div_ && IsTame(c))
      return slot == 1 ? Affine(x, 1 / c, 0) : Affine(Map(recip_, x), c, 0);
    if (form.op != pow_ || slot == 0) continue;
    if (std::abs(c) == 0.5) return Map(c > 0 ? sqrt_ : rsqrt_, x);
    if (std::abs(c) <= 4 && c == std::trunc(c))
      return Map(powi_, x, {Value::Int(static_cast<int64_t>(c))});
  }
  return kNoId;
}

TermId Canon::RespellProduct(const Form& form, Ints shape) {
  if (const Form* root = form.op == div_ ? Definition(form.inputs[1], sqrt_) : nullptr)
    return Apply({mul_, form.dtype, {form.inputs[0], Map(rsqrt_, root->inputs[0])}}, shape);
  if (form.op != mul_) return kNoId;
  for (const int slot : {0, 1}) {
    const TermId a = form.inputs[slot], b = form.inputs[1 - slot];
    if (a == b) return Map(sqr_, a);
    if (const Form* square = Definition(b, sqr_); square != nullptr && square->inputs[0] == a)
      return Map(powi_, a, {Value::Int(3)});
    if (const Form* inverse = Definition(b, recip_))
      return Apply({div_, form.dtype, {a, inverse->inputs[0]}}, shape);
  }
  return kNoId;
}

// The canonical choice is a `where`, on `ne` rather than `eq`, and on `tril` rather than `triu`.
TermId Canon::RespellChoice(const Form& form, Ints shape) {
  const std::vector<TermId>& in = form.inputs;
  if (form.op == masked_fill_)
    return Apply({where_, form.dtype, {in[1], Uniform(form.dtype, {}, form.attributes[0]), in[0]}},
                 shape);
  if (form.op == where_) {
    if (Definition(in[0], eq_) == nullptr && Definition(in[0], triu_) == nullptr) return kNoId;
    const TermId opposite = Opposite(in[0]);
    return opposite == kNoId ? kNoId : Apply({where_, form.dtype, {opposite, in[2], in[1]}}, shape);
  }
  for (const Op* const op : {tril_, triu_}) {
    const Form* const triangle = Definition(in[0], op);
    if (triangle == nullptr || !IsUniformly(triangle->inputs[0], 1) || !IsUniformly(in[1], 0))
      continue;
    const TermId all = Uniform(KW_BOOL, terms_[in[0]].shape(), Value::Int(1));
    return Look(Map(op, all, triangle->attributes), {View::Kind::kBroadcast, shape});
  }
  return kNoId;
}

// To add a triangle of -inf is to choose -inf there.
TermId Canon::RespellMask(const Form& form, Ints shape) {
  for (const int slot : {0, 1}) {
    const Form* const triangle = Definition(form.inputs[slot], triu_);
    if (triangle == nullptr || !IsUniformly(triangle->inputs[0], -INFINITY)) continue;
    const TermId all = Uniform(KW_BOOL, terms_[form.inputs[slot]].shape(), Value::Int(1));
    const TermId hidden = Map(triu_, all, triangle->attributes);
    const TermId lowest = Uniform(form.dtype, {}, Value::Real(-INFINITY));
    return Apply({where_, form.dtype, {hidden, lowest, form.inputs[1 - slot]}}, shape);
  }
  return kNoId;
}

// The canonical reduction keeps its axes, and a mean is a scaled sum.
TermId Canon::RespellReduction(const Form& form, Ints shape) {
  const Term& x = terms_[form.inputs[0]];
  Dims kept = x.shape();
  double count = 1;
  for (const int64_t axis : form.attributes[0].list) count *= std::exchange(kept[axis], 1);
  if (count == 0) return kNoId;

  Form canonical{form.op == mean_ ? sum_ : form.op, form.dtype, form.inputs, form.attributes};
  canonical.attributes[1] = Value::Bool(true);
  // To reduce all of a reshaped tensor is to reduce all of that tensor.
  const kw_tensor& core = terms_[x.core].layout;
  if (count == kw_numel(&x.layout) && IsReshaped(x)) {
    canonical.inputs[0] = terms_.Scale(x.core, x.factor);
    canonical.attributes[0].list = kept = {};
    for (int axis = 0; axis < core.rank; ++axis) {
      canonical.attributes[0].list.push_back(axis);
      kept.push_back(1);
    }
  }
  if (canonical.op == form.op && form.attributes[1].integer != 0 &&
      canonical.inputs == form.inputs && canonical.attributes[0].list == form.attributes[0].list)
    return kNoId;
  const TermId reduced = Reshape(Apply(std::move(canonical), kept), shape);
  return terms_.Scale(reduced, form.op == mean_ ? 1 / count : 1);
}

// Ops compute f16 and bf16 in f32 and round once, so casts to f32 and back around one add nothing.
TermId Canon::RespellCast(const Form& form, Ints shape) {
  const TermId x = form.inputs[0];
  if (terms_[x].dtype == form.dtype) return x;
  if (terms_[x].dtype != KW_F32 || (form.dtype != KW_F16 && form.dtype != KW_BF16)) return kNoId;
  const auto before_widening = [&](TermId term) {
    const Form* const cast = Definition(term, cast_);
    return cast != nullptr && terms_[cast->inputs[0]].dtype == form.dtype ? cast->inputs[0] : kNoId;
  };
  if (const TermId original = before_widening(x); original != kNoId) return original;

  for (const Form* const wide : terms_[x].forms) {
    if (wide->op == cast_ || wide->output != 0) continue;
    Form narrow{wide->op, form.dtype, wide->inputs, wide->attributes};
    bool all_widened = true;
    for (TermId& input : narrow.inputs) {
      if (input == kNoId || !kw::IsFloat(terms_[input].dtype)) continue;
      input = terms_[input].dtype == KW_F32 ? before_widening(input) : kNoId;
      all_widened &= input != kNoId;
    }
    if (all_widened && narrow.inputs != wide->inputs) return Apply(std::move(narrow), shape);
  }
  return kNoId;
}

// Moves the factors of the inputs in which an op is linear to its result.
TermId Canon::HoistFactors(const Form& form, Ints shape) {
  size_t first = 0, end = 0;
  if (form.op == mul_ || form.op == matmul_) end = 2;
  if (form.op == div_ || form.op == sum_) end = 1;
  if (form.op == where_) {
    first = IsUniformly(form.inputs[1], 0) ? 2 : 1;
    end = IsUniformly(form.inputs[3 - first], 0) ? first + 1 : first;
  }
  if (first == end) return kNoId;
  std::vector<TermId> inputs = form.inputs;
  double factor = 1;
  for (size_t slot = first; slot < end; ++slot) {
    factor *= terms_[inputs[slot]].factor;
    inputs[slot] = terms_.Unscaled(inputs[slot]);
  }
  if (inputs == form.inputs || !IsTame(factor)) return kNoId;
  return terms_.Scale(Apply({form.op, form.dtype, inputs, form.attributes}, shape), factor);
}

// So that a logsumexp is the same whether or not its parts keep their axes.
TermId Canon::HoistReshapes(const Form& form, Ints shape) {
  if (form.op != add_ && form.op != sub_ && form.op != log_) return kNoId;
  const Ints inner = terms_[terms_[form.inputs[0]].core].shape();
  if (std::ranges::equal(inner, shape)) return kNoId;
  Form hoisted{form.op, form.dtype};
  for (const TermId input : form.inputs) {
    const Term &term = terms_[input], &core = terms_[term.core];
    if (!std::ranges::equal(term.shape(), shape) || !std::ranges::equal(core.shape(), inner) ||
        !IsReshaped(term))
      return kNoId;
    hoisted.inputs.push_back(terms_.Scale(term.core, term.factor));
  }
  return Reshape(Apply(std::move(hoisted), inner), shape);
}

bool Canon::IsReshaped(const Term& term) const {
  return IsContiguous(term.layout) && kw_numel(&term.layout) == kw_numel(&terms_[term.core].layout);
}

// Ops that broadcast their inputs need no view to do it for them.
TermId Canon::DropBroadcasts(const Form& form, Ints shape) {
  if (std::ranges::count(std::array{add_, sub_, mul_, div_, eq_, ne_, where_}, form.op) == 0)
    return kNoId;
  Form compact{form.op, form.dtype, form.inputs};
  for (TermId& input : compact.inputs) input = Compact(input);
  if (compact.inputs == form.inputs) return kNoId;

  int rank = 0;
  for (const TermId input : compact.inputs) rank = std::max(rank, terms_[input].layout.rank);
  Dims joint;
  for (int back = rank; back > 0; --back) {
    int64_t length = 1;
    for (const TermId input : compact.inputs) {
      const Ints dims = terms_[input].shape();
      if (back <= std::ssize(dims) && length == 1) length = dims[dims.size() - back];
    }
    joint.push_back(length);
  }
  const TermId term = Apply(std::move(compact), joint);
  const Ints aligned = Ints(joint).last(std::min(joint.size(), shape.size()));
  return Look(Reshape(term, aligned), {View::Kind::kBroadcast, shape});
}

TermId Canon::Compact(TermId id) {
  const Term& term = terms_[id];
  if (kw_numel(&term.layout) == 0) return id;
  if (const Value* value = UniformValue(id)) return Uniform(term.dtype, {}, *value);
  if (id == term.core) return id;
  const auto trimmed = [](const kw_tensor& layout) {
    kw_tensor least = layout;
    least.rank = 0;
    for (int axis = 0; axis < layout.rank; ++axis) {
      if (least.rank == 0 && layout.strides[axis] == 0) continue;
      least.dims[least.rank] = layout.strides[axis] == 0 ? 1 : layout.dims[axis];
      least.strides[least.rank++] = layout.strides[axis];
    }
    return least;
  };
  // A core keeps its leading axes of one element, or the rules that look for cores would miss it.
  const kw_tensor least = trimmed(term.layout), core = trimmed(terms_[term.core].layout);
  if (std::ranges::equal(Shape(least), Shape(core)) &&
      std::ranges::equal(Strides(least), Strides(core)))
    return terms_.Scale(term.core, term.factor);
  return terms_.Lens(term.core, term.factor, least, term.offset);
}

TermId Canon::Opposite(TermId condition) {
  const Term& term = terms_[condition];
  if (term.core != condition || term.forms.empty()) return kNoId;
  Form form = *term.forms[0];
  if (form.op == eq_ || form.op == ne_) {
    form.op = form.op == eq_ ? ne_ : eq_;
    return Apply(std::move(form), term.shape());
  }
  if ((form.op != tril_ && form.op != triu_) || !IsUniformly(form.inputs[0], 1)) return kNoId;
  const int64_t diagonal = form.attributes[0].integer;
  if (diagonal == INT64_MIN || diagonal == INT64_MAX) return kNoId;
  return form.op == tril_ ? Map(triu_, form.inputs[0], {Value::Int(diagonal + 1)})
                          : Map(tril_, form.inputs[0], {Value::Int(diagonal - 1)});
}

TermId Canon::Map(const Op* op, TermId x, std::vector<Value> attributes) {
  return Apply({op, terms_[x].dtype, {x}, std::move(attributes)}, terms_[x].shape());
}

TermId Canon::Affine(TermId x, double mul, double add) {
  return Map(affine_, x, {Value::Real(mul), Value::Real(add)});
}

const Form* Canon::Definition(TermId id, const Op* op) const {
  const Term& term = terms_[id];
  if (term.core != id || term.forms.empty() || term.forms[0]->op != op) return nullptr;
  // A leaf's first form is one that changes nothing, and so reads no older term.
  const auto older = [&](TermId input) { return input < id; };
  return std::ranges::all_of(term.forms[0]->inputs, older) ? term.forms[0] : nullptr;
}

const Value* Canon::UniformValue(TermId term) const {
  const Form* const fill = Definition(term, fill_);
  return fill == nullptr ? nullptr : &fill->attributes[1];
}

bool Canon::IsUniformly(TermId term, double value) const {
  const Value* const held = UniformValue(term);
  return held != nullptr && held->real == value;
}

}  // namespace keyway::host::fusion
