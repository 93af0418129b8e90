#include "graph/fusion/guess.h"

namespace keyway::host::fusion {
namespace {

// The steps that one walk may take, which keeps the whole search linear in the graph.
constexpr int kWalkBudget = 4096;

struct EmptyScope final : Scope {
  Result<Value> Get(int) const override { return Value(); }
};

// The view that undoes a step, if that is a permutation which does not depend on the call.
std::optional<View> InverseOf(const Step& step, const kw_tensor& result) {
  if (step.callee != "transpose" && step.callee != "permute") return {};
  std::vector<Argument> arguments;
  for (const Step::Attribute& attribute : step.attributes) {
    if (!attribute.value || !attribute.value.slots().empty()) return {};
    const Result<Value> value = attribute.value.Eval(EmptyScope());
    if (value) arguments.push_back({attribute.name, *value});
  }
  const Result<View> forward = BindView(step.callee, arguments, result);
  if (!forward) return {};
  View inverse = *forward;
  for (int axis = 0; axis < result.rank; ++axis) {
    inverse.axes[forward->axes[axis]] = axis;
    inverse.shape[forward->axes[axis]] = result.dims[axis];
  }
  return inverse;
}

Vicinity LandmarksOf(const Pattern& pattern, Canon& canon) {
  struct Use {
    int distance = -1;  // From the anchor, if it may lead there.
    bool sure = false;  // It does, whatever the conditions.
  };
  std::vector<Use> uses(pattern.recipe->variables.size());
  uses[pattern.op->inputs.size() + pattern.anchor] = {0, true};
  Vicinity landmarks{};
  for (size_t i = pattern.callees.size(); i-- > 0;) {
    const Step& step = pattern.recipe->steps[i];
    Use use;
    for (const int output : step.outputs) {
      if (output < 0) continue;
      Use& later = uses[output];
      use = {std::max(use.distance, later.distance), use.sure || (later.sure && !step.when)};
      later.sure &= std::ranges::count(step.inputs, output) > 0;
      if (!step.when) later = {};
    }
    if (use.distance < 0) continue;
    const Op* const callee = pattern.callees[i];
    const Op* const landmark = callee != nullptr && use.sure ? canon.Landmark(callee) : nullptr;
    if (landmark != nullptr && use.distance < std::ssize(landmarks))
      landmarks[use.distance] |= canon.terms().BitOf(landmark);
    for (const int input : step.inputs) {
      if (input < 0) continue;
      uses[input] = {std::max(uses[input].distance, use.distance + (callee != nullptr ? 1 : 0)),
                     uses[input].sure || use.sure};
    }
  }
  return landmarks;
}

}  // namespace

Pattern::Pattern(const Op& op, const Recipe& recipe, int anchor, const Catalogue& catalogue,
                 Canon& canon)
    : op(&op), recipe(&recipe), anchor(anchor) {
  for (const Step& step : recipe.steps) {
    const auto callee = catalogue.ops.find(step.callee);
    callees.push_back(callee == catalogue.ops.end() ? nullptr : callee->second.get());
    const auto alike = [&](const Step& other) {
      return other.when && other.when.text() == step.when.text();
    };
    conditions.push_back(
        step.when ? std::ranges::find_if(recipe.steps, alike) - recipe.steps.begin() : -1);
  }
  landmarks = LandmarksOf(*this, canon);
}

std::vector<const Op*> Pattern::LastOps() const {
  std::vector<const Op*> ops;
  std::vector<bool> is_result(recipe->variables.size());
  is_result[op->inputs.size() + anchor] = true;
  for (size_t i = recipe->steps.size(); i-- > 0;) {
    const Step& step = recipe->steps[i];
    for (const int output : step.outputs) {
      if (output < 0 || !is_result[output]) continue;
      is_result[output] = static_cast<bool>(step.when);
      if (!step.callee.empty()) {
        if (std::ranges::count(ops, callees[i]) == 0) ops.push_back(callees[i]);
      } else if (step.inputs[0] >= 0) {
        is_result[step.inputs[0]] = true;
      }
    }
  }
  return ops;
}

void Guesser::Walk(const Pattern& pattern, TermId term,
                   const std::function<void(const Guess&)>& visit) {
  pattern_ = &pattern;
  visit_ = &visit;
  budget_ = kWalkBudget;
  guess_.inputs.assign(pattern.op->inputs.size(), kNoId);
  guess_.attributes.assign(pattern.op->attributes.size(), nullptr);
  guess_.taken.assign(pattern.callees.size(), Taken::kUnknown);
  needs_.assign(pattern.recipe->variables.size(), {});
  needs_[guess_.inputs.size() + pattern.anchor].term = term;
  Before(static_cast<int>(pattern.callees.size()));
}

void Guesser::Before(int step) {
  if (--budget_ < 0) return;
  const auto needed = [&](int variable) { return variable >= 0 && needs_[variable].term != kNoId; };
  while (step-- > 0) {
    const std::vector<int>& outputs = pattern_->recipe->steps[step].outputs;
    const int output = std::ranges::find_if(outputs, needed) - outputs.begin();
    if (output == std::ssize(outputs)) continue;
    if (pattern_->conditions[step] < 0) return Take(step, output);

    Taken& taken = guess_.taken[pattern_->conditions[step]];
    const Taken known = taken;
    if (known != Taken::kNo) {
      taken = Taken::kYes;
      Take(step, output);
    }
    if (known != Taken::kYes) {
      taken = Taken::kNo;
      Before(step);
    }
    taken = known;
    return;
  }
  for (int variable = guess_.inputs.size(); variable < std::ssize(needs_); ++variable) {
    if (needed(variable)) return;
  }
  ChooseInput(0);
}

void Guesser::Take(int index, int output) {
  const Step& step = pattern_->recipe->steps[index];
  const Need need = needs_[step.outputs[output]];
  const size_t mark = trail_.size();
  for (const int variable : step.outputs) {
    if (variable >= 0) Set(variable, {});
  }
  if (const Op* const callee = pattern_->callees[index]) {
    for (const TermId term : Candidates(need)) {
      for (Form& form : canon_.Readings(term, callee)) {
        if (form.output != output) continue;
        TakeOp(index, form);
        if (!callee->commutative || form.inputs[0] == form.inputs[1]) continue;
        std::swap(form.inputs[0], form.inputs[1]);
        TakeOp(index, form);
      }
    }
  } else if (step.callee == "transpose" || step.callee == "permute") {
    for (const TermId term : Candidates(need)) TakePermutation(index, term);
  } else if (Require(step.inputs[0], need.term, need.viewed || !step.callee.empty())) {
    Before(index);
  }
  UndoTo(mark);
}

// The input need not be in the graph, since a view of the result can stand for it.
void Guesser::TakePermutation(int index, TermId term) {
  const Step& step = pattern_->recipe->steps[index];
  const std::optional<View> inverse = InverseOf(step, terms_[term].layout);
  const size_t mark = trail_.size();
  if (Require(step.inputs[0], inverse ? canon_.Look(term, *inverse) : term, !inverse))
    Before(index);
  UndoTo(mark);
}

void Guesser::TakeOp(int index, const Form& form) {
  const Step& step = pattern_->recipe->steps[index];
  const size_t mark = trail_.size();
  bool fits = true;
  for (size_t slot = 0; fits && slot < form.inputs.size(); ++slot)
    fits = Require(slot < step.inputs.size() ? step.inputs[slot] : -1, form.inputs[slot], false);

  std::vector<int> read;
  for (const Step::Attribute& attribute : step.attributes) {
    if (!fits || attribute.copies < 0 || guess_.attributes[attribute.copies] != nullptr) continue;
    const auto& declared = form.op->attributes;
    const size_t at =
        std::ranges::find(declared, attribute.name, &Attribute::name) - declared.begin();
    if (at >= form.attributes.size()) continue;
    guess_.attributes[attribute.copies] = &form.attributes[at];
    read.push_back(attribute.copies);
  }
  if (fits) Before(index);
  for (const int attribute : read) guess_.attributes[attribute] = nullptr;
  UndoTo(mark);
}

void Guesser::ChooseInput(size_t input) {
  if (--budget_ < 0) return;
  if (input == guess_.inputs.size()) return (*visit_)(guess_);
  const Input& declared = pattern_->op->inputs[input];
  guess_.inputs[input] = kNoId;
  if (needs_[input].term == kNoId) {
    if (declared.optional) ChooseInput(input + 1);
    return;
  }
  std::vector<TermId> tried;
  for (const TermId candidate : Candidates(needs_[input])) {
    const TermId term = Fit(candidate, declared.shape);
    if (term == kNoId || std::ranges::count(tried, term) > 0) continue;
    tried.push_back(guess_.inputs[input] = term);
    ChooseInput(input + 1);
  }
}

bool Guesser::Require(int variable, TermId term, bool viewed) {
  if (term == kNoId) return true;
  if (variable < 0) return false;
  const Need need = needs_[variable];
  if (need.term == kNoId || (need.viewed && !viewed)) {
    Set(variable, {term, kNoId, viewed});
  } else if (need.term != term && !viewed) {
    const bool constants = canon_.IsUniform(term) && canon_.IsUniform(need.term);
    if (terms_[term].core != terms_[need.term].core && !constants) return false;
    Set(variable, {need.term, term, false});
  }
  return true;
}

void Guesser::Set(int variable, const Need& need) {
  trail_.emplace_back(variable, std::exchange(needs_[variable], need));
}

void Guesser::UndoTo(size_t mark) {
  for (; trail_.size() > mark; trail_.pop_back())
    needs_[trail_.back().first] = trail_.back().second;
}

std::vector<TermId> Guesser::Candidates(const Need& need) {
  if (!need.viewed && need.or_else == kNoId) return {need.term};
  if (!need.viewed) return {need.term, need.or_else};
  std::vector<TermId> origins = terms_.Origins(need.term);
  // An input may have come with the last axis that a step adds.
  const Ints shape = terms_[need.term].shape();
  if (!shape.empty() && shape.back() == 1 && origins.size() == 1)
    origins.push_back(canon_.Reshape(need.term, shape.first(shape.size() - 1)));
  return origins;
}

// Drops leading axes of one element, for an input whose rank is fixed. kNoId if that is not enough.
TermId Guesser::Fit(TermId term, const ShapePattern& pattern) {
  using Entry = ShapePattern::Entry;
  if (pattern.whole || std::ranges::count(pattern.entries, Entry::kRest, &Entry::kind) > 0)
    return term;
  const size_t rank = pattern.entries.size();
  Ints shape = terms_[term].shape();
  if (shape.size() == rank) return term;
  while (shape.size() > rank && shape[0] == 1) shape = shape.subspan(1);
  return shape.size() == rank ? canon_.Reshape(term, shape) : kNoId;
}

}  // namespace keyway::host::fusion
