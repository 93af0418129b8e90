// Canonical form in reverse, so that a recipe's step finds a term that was spelled otherwise.
#include "graph/fusion/canon.h"

namespace keyway::host::fusion {

std::vector<Form> Canon::Readings(TermId id, const Op* op) {
  std::vector<Form> readings;
  const Term& term = terms_[id];
  const auto read = [&](std::vector<TermId> inputs, std::vector<Value> attributes = {}) {
    readings.push_back({op, term.dtype, std::move(inputs), std::move(attributes)});
  };
  for (const Form* const form : term.forms) {
    if (form->op == op) readings.push_back(*form);
  }
  if (op == cast_ || op == contiguize_) read({id});
  if (op == neg_ && term.factor < 0) read({terms_.Scale(id, -1)});
  if (op == affine_) {
    read({id}, {Value::Real(1), Value::Real(0)});
    const TermId unscaled = terms_.Unscaled(id);
    const Value factor = Value::Real(term.factor);
    if (unscaled != id) read({unscaled}, {factor, Value::Real(0)});
    if (const Form* shift = unscaled == id ? nullptr : Definition(unscaled, affine_))
      read(shift->inputs, {factor, Value::Real(term.factor * shift->attributes[1].real)});
  }
  if (const Form* shift = op == add_ || op == sub_ ? Definition(id, affine_) : nullptr) {
    const double add = shift->attributes[1].real;
    read({shift->inputs[0], Uniform(term.dtype, {}, Value::Real(op == add_ ? add : -add))});
  }
  if (const Form* choice = op == masked_fill_ ? Definition(id, where_) : nullptr) {
    const std::vector<TermId> in = choice->inputs;
    if (const Value* value = UniformValue(in[1])) read({in[2], in[0]}, {*value});
    if (const Value* value = UniformValue(in[2]); value != nullptr && Opposite(in[0]) != kNoId)
      read({in[1], Opposite(in[0])}, {*value});
  }
  if (op == mul_ || op == div_ || op == powi_ || op == recip_) ReadProducts(id, op, readings);
  if (IsReduction(op)) ReadReductions(id, op, readings);
  return readings;
}

const Op* Canon::Landmark(const Op* op) const {
  // Readings() makes these up.
  const std::array made_up{add_,  sub_,  mul_,  div_,   neg_,         affine_,
                           powi_, sqr_,  sqrt_, recip_, eq_,          ne_,
                           tril_, triu_, cast_, fill_,  masked_fill_, contiguize_};
  return op == mean_ ? sum_ : std::ranges::count(made_up, op) > 0 ? nullptr : op;
}

void Canon::ReadProducts(TermId id, const Op* op, std::vector<Form>& readings) {
  const Term& term = terms_[id];
  const auto read = [&](std::vector<TermId> inputs, std::vector<Value> attributes = {}) {
    readings.push_back({op, term.dtype, std::move(inputs), std::move(attributes)});
  };
  if (term.factor != 1 && (op == mul_ || op == div_)) {
    const double constant = op == mul_ ? term.factor : 1 / term.factor;
    read({terms_.Unscaled(id), Uniform(term.dtype, {}, Value::Real(constant))});
  }
  if (const Form* square = Definition(id, sqr_)) {
    if (op == mul_) read({square->inputs[0], square->inputs[0]});
    if (op == powi_) read(square->inputs, {Value::Int(2)});
  }
  if (const Form* cube = op == mul_ ? Definition(id, powi_) : nullptr)
    read({Map(sqr_, cube->inputs[0]), cube->inputs[0]});
  if (const Form* root = op == recip_ ? Definition(id, rsqrt_) : nullptr)
    read({Map(sqrt_, root->inputs[0])});
  if (const Form* quotient = op == mul_ ? Definition(id, div_) : nullptr)
    read({quotient->inputs[0], Map(recip_, quotient->inputs[1])});
  if (const Form* product = op == div_ ? Definition(id, mul_) : nullptr) {
    for (const int slot : {0, 1}) {
      if (const Form* root = Definition(product->inputs[slot], rsqrt_))
        read({product->inputs[1 - slot], Map(sqrt_, root->inputs[0])});
    }
  }
}

void Canon::ReadReductions(TermId id, const Op* op, std::vector<Form>& readings) {
  const Term& term = terms_[id];
  const Form* const canonical = Definition(term.core, op == mean_ ? sum_ : op);
  if (canonical == nullptr) return;
  Form reading = *canonical;
  reading.op = op;
  const Term& x = terms_[reading.inputs[0]];
  reading.attributes[1] = Value::Bool(term.layout.rank == x.layout.rank);
  readings.push_back(reading);

  // The term's factor may have come from the input.
  double factor = term.factor;
  for (const int64_t axis : reading.attributes[0].list)
    factor *= op == mean_ ? static_cast<double>(x.layout.dims[axis]) : 1;
  reading.inputs[0] = terms_.Scale(reading.inputs[0], factor);
  if (reading.inputs != canonical->inputs) readings.push_back(std::move(reading));
}

}  // namespace keyway::host::fusion
