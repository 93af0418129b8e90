#include "contract/expand.h"

#include <algorithm>

#include "contract/expansion_builder.h"
#include "contract/lower_recipe.h"
#include "keyway/cpp/scalar.hpp"

namespace keyway::host {
namespace {

// What each variable holds: one value, none if it is absent, or all parts of a variadic input.
using Variables = std::vector<std::vector<int>>;

std::vector<int> Holding(int value) { return value < 0 ? std::vector<int>() : std::vector{value}; }

// A call as the gradient of one part of its variadic input sees it.
class PartScope final : public Scope {
 public:
  explicit PartScope(const Call& call) : call_(call) {}

  // Parts are entered in order. Before the first, the input is whole.
  void Enter(size_t input) {
    if (input_) {
      const Ints before = Shape(call_.inputs[*input_]);
      for (size_t axis = 0; axis < before.size(); ++axis) offset_[axis] += before[axis];
    }
    input_ = input;
  }

  Result<Value> Get(int slot) const override {
    const int symbols = static_cast<int>(call_.op->symbols.size());
    const int variadic = static_cast<int>(call_.op->inputs.size()) - 1;
    if (!input_) return slot < symbols ? call_.Get(slot) : Value();
    const kw_tensor& part = call_.inputs[*input_];
    if (slot == variadic) return Value::Tensors({&part, 1});
    if (slot == symbols) return Value::Int(static_cast<int64_t>(*input_) - variadic);
    return slot < symbols ? call_.Get(slot) : Value::List(Ints(offset_).first(part.rank));
  }

 private:
  const Call& call_;
  std::optional<size_t> input_;
  std::array<int64_t, KW_MAX_RANK> offset_{};
};

Result<const Recipe*> FirstThatApplies(const Recipes& recipes, const Call& call) {
  for (const Recipe& recipe : recipes) {
    if (IsSpelling(recipe, *call.op)) continue;
    if (KW_TRY(Applies(recipe.when, call).In(call.op->name))) return &recipe;
  }
  return nullptr;
}

class Expander {
 public:
  Expander(const Recipe& recipe, const Call& call, const Catalogue& catalogue, kw_dtype least)
      : recipe_(recipe),
        call_(call),
        dtypes_(catalogue.dtypes),
        least_(least),
        builder_(catalogue, call.outputs[0].device, least),
        given_(recipe.variables.size()) {
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      if (const int value = builder_.Given(call.inputs[i]); value >= 0)
        given_[call.DeclaredInput(i)].push_back(value);
    }
  }

  Result<Expansion> Outputs() && {
    for (std::vector<int>& parts : given_) {
      for (int& part : parts) part = KW_TRY(builder_.Widen(part));
    }
    const size_t first = call_.op->inputs.size();
    std::vector<bool> needed(given_.size());
    for (size_t i = 0; i < call_.outputs.size(); ++i) needed[first + i] = Present(call_.outputs[i]);
    const Variables variables = KW_TRY(Run(given_, needed, call_));

    std::vector<int> results(call_.outputs.size(), -1);
    for (size_t i = 0; i < results.size(); ++i) {
      if (!needed[first + i]) continue;
      if (variables[first + i].empty()) {
        return Fail(KW_BAD_DATA, "no step that applies assigns the output {}",
                    recipe_.variables[first + i]);
      }
      results[i] = KW_TRY(Deliver(variables, first + i, call_.outputs[i]));
    }
    return std::move(builder_).Finish(std::move(results));
  }

  Result<Expansion> Gradients(const std::vector<bool>& wanted) && {
    const size_t inputs = call_.op->inputs.size(), outputs = call_.outputs.size();
    for (size_t i = 0; i < outputs; ++i)
      given_[inputs + i] = Holding(builder_.Given(call_.outputs[i]));
    for (size_t i = 0; i < outputs; ++i) {
      kw_tensor gradient = call_.outputs[i];
      if (Present(gradient)) SetContiguousStrides(gradient);
      given_[inputs + outputs + i] = Holding(builder_.Given(gradient));
    }

    std::vector<int> results(wanted.size(), -1);
    PartScope scope(call_);
    const auto give = [&](size_t begin, size_t end) -> Status {
      const auto variable = [&](size_t i) { return inputs + 2 * outputs + call_.DeclaredInput(i); };
      std::vector<bool> needed(given_.size());
      for (size_t i = begin; i < end; ++i) needed[variable(i)] = wanted[i];
      const Variables variables = KW_TRY(Run(given_, needed, scope));
      for (size_t i = begin; i < end; ++i) {
        if (!wanted[i]) continue;
        if (variables[variable(i)].empty()) return NoGradient(call_, i);
        results[i] = KW_TRY(Deliver(variables, variable(i), call_.inputs[i]));
      }
      return {};
    };
    const size_t whole = inputs - (call_.op->inputs.back().variadic ? 1 : 0);
    KW_TRY(give(0, whole));
    for (size_t part = whole; part < wanted.size(); ++part) {
      scope.Enter(part);
      given_[whole] = {static_cast<int>(part)};
      KW_TRY(give(part, part + 1));
    }
    return std::move(builder_).Finish(std::move(results));
  }

  static Error NoGradient(const Call& call, size_t input) {
    return Fail(KW_NOT_FOUND, "{} has no gradient for its input {}", call.op->name,
                call.op->inputs[call.DeclaredInput(input)].name);
  }

 private:
  static std::string Quoted(const Step& step) { return fmt::format("the step \"{}\"", step.text); }

  // Runs the steps that lead to the `needed` variables. The others are not even looked at, since
  // they may speak of operands that are absent.
  Result<Variables> Run(Variables variables, std::vector<bool> needed, const Scope& scope) {
    std::vector<const Step*> chosen;
    for (size_t i = recipe_.steps.size(); i-- > 0;) {
      const Step& step = recipe_.steps[i];
      if (std::ranges::none_of(step.outputs, [&](int v) { return v >= 0 && needed[v]; })) continue;
      const Result<bool> applies = Applies(step.when, scope);
      if (!applies) return applies.error().In(Quoted(step));
      if (!*applies) continue;
      const auto set = [&](int variable, bool need) {
        if (variable >= 0) needed[variable] = need;
      };
      for (const int output : step.outputs) set(output, false);
      for (const int input : step.inputs) set(input, true);
      for (const Step::Attribute& attribute : step.attributes) set(attribute.dtype_of, true);
      chosen.push_back(&step);
    }
    for (size_t i = chosen.size(); i-- > 0;) {
      if (const Status ran = RunStep(*chosen[i], scope, variables); !ran)
        return ran.error().In(Quoted(*chosen[i]));
    }
    return variables;
  }

  Result<Argument> ArgumentFor(const Step::Attribute& attribute, const Scope& scope,
                               const Variables& variables) const {
    if (attribute.copies >= 0) return Argument{attribute.name, call_.attributes[attribute.copies]};
    if (attribute.dtype_of < 0) {
      const Value value = KW_TRY(attribute.value.Eval(scope).In(attribute.name));
      return Argument{attribute.name, value};
    }
    const std::vector<int>& like = variables[attribute.dtype_of];
    const size_t output = attribute.dtype_of - call_.op->inputs.size();
    const kw_dtype dtype = !like.empty() ? builder_[like[0]].dtype
                           : output < call_.outputs.size()
                               ? builder_.Wide(call_.outputs[output].dtype)
                               : KW_NONE;
    if (dtype != KW_NONE) return Argument{attribute.name, {}, dtypes_.Name(dtype)};
    return Fail(KW_INVALID_ARGUMENT, "{} is absent, and has no dtype",
                recipe_.variables[attribute.dtype_of]);
  }

  Status RunStep(const Step& step, const Scope& scope, Variables& variables) {
    if (step.callee.empty()) {
      variables[step.outputs[0]] = variables[step.inputs[0]];
      return {};
    }
    std::vector<int> inputs;
    for (const int input : step.inputs) {
      if (input < 0 || variables[input].empty()) {
        inputs.push_back(-1);
      } else {
        inputs.insert(inputs.end(), variables[input].begin(), variables[input].end());
      }
    }
    std::vector<Argument> arguments;
    for (const Step::Attribute& attribute : step.attributes)
      arguments.push_back(KW_TRY(ArgumentFor(attribute, scope, variables)));
    std::vector<int> outputs =
        KW_TRY(builder_.Apply(step.callee, std::move(inputs), std::move(arguments)));
    outputs.resize(step.outputs.size(), -1);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (step.outputs[i] >= 0) variables[step.outputs[i]] = Holding(outputs[i]);
    }
    return {};
  }

  // The value of a variable that is a result, which must be like `expected`.
  Result<int> Deliver(const Variables& variables, size_t variable, const kw_tensor& expected) {
    int value = variables[variable][0];
    if (least_ != KW_NONE && kw::IsFloat(expected.dtype) && kw::IsFloat(builder_[value].dtype))
      value = KW_TRY(builder_.Cast(value, expected.dtype));
    const kw_tensor& given = builder_[value];
    if (variables[variable].size() == 1 && given.dtype == expected.dtype &&
        Dims(Shape(given)) == Dims(Shape(expected)))
      return value;
    return Fail(KW_BAD_DATA, "the steps make {} {}, but it must be {}", recipe_.variables[variable],
                variables[variable].size() == 1 ? dtypes_.Describe(given) : "several tensors",
                dtypes_.Describe(expected));
  }

  const Recipe& recipe_;
  const Call& call_;
  const DTypes& dtypes_;
  const kw_dtype least_;
  ExpansionBuilder builder_;
  Variables given_;
};

}  // namespace

Result<bool> Applies(const Expr& condition, const Scope& scope) {
  return !condition || KW_TRY(condition.Eval(scope)).integer != 0;
}

Result<const Recipe*> RecipeFor(const Call& call) {
  return FirstThatApplies(call.op->recipes, call);
}

Result<Expansion> Expand(const Recipe& recipe, const Call& call, const Catalogue& catalogue) {
  return ExpandWide(recipe, call, catalogue, KW_NONE);
}

Result<Expansion> ExpandWide(const Recipe& recipe, const Call& call, const Catalogue& catalogue,
                             kw_dtype least) {
  Result<Expansion> expansion = Expander(recipe, call, catalogue, least).Outputs();
  return expansion ? std::move(expansion) : expansion.error().In("the recipe of " + call.op->name);
}

Result<Expansion> ExpandGradient(const Call& call, const std::vector<bool>& wanted,
                                 const Catalogue& catalogue) {
  const Recipe* const rule = KW_TRY(FirstThatApplies(call.op->gradients, call));
  std::vector<bool> flows(call.inputs.size());
  for (size_t i = 0; i < std::min(flows.size(), wanted.size()); ++i) {
    if (!wanted[i] || !kw::IsFloat(call.inputs[i].dtype)) continue;
    if (rule == nullptr) return Expander::NoGradient(call, i);
    flows[i] = rule->gives[call.DeclaredInput(i)] != Recipe::Gives::kZero;
  }
  if (rule == nullptr) {
    Expansion nothing{call.inputs, {}, std::vector(flows.size(), -1)};
    for (int twice = 0; twice < 2; ++twice)
      nothing.values.insert(nothing.values.end(), call.outputs.begin(), call.outputs.end());
    return nothing;
  }
  Result<Expansion> expansion = Expander(*rule, call, catalogue, KW_NONE).Gradients(flows);
  if (expansion || expansion.error().code == KW_NOT_FOUND) return expansion;
  return expansion.error().In("the gradient of " + call.op->name);
}

}  // namespace keyway::host
