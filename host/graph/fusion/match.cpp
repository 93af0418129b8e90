#include "graph/fusion/match.h"

#include <bit>

namespace keyway::host::fusion {
namespace {

constexpr size_t kMaxOpenChoices = 256;

template <class T>
void AppendBytes(std::string& key, std::span<const T> parts) {
  key += static_cast<char>(parts.size());
  key.append(reinterpret_cast<const char*>(parts.data()), parts.size_bytes());
}

bool Holds(const Expr& condition, const Call& call) {
  const Result<Value> value = condition.Eval(call);
  return value && value->integer != 0;
}

kw_tensor DenseTensorOf(const Term& term) {
  const Result<kw_tensor> tensor = MakeTensor(term.dtype, term.shape());
  return tensor ? *tensor : kw_tensor{};
}

// A request for each value of the attribute, and first for its default.
std::vector<Request> WithEachChoice(const std::vector<Request>& requests,
                                    const Attribute& attribute) {
  std::vector<Value> values;
  if (attribute.type == Type::kBool) values = {Value::Bool(false), Value::Bool(true)};
  for (const std::string& choice : attribute.choices) values.push_back(Value::Enum(choice));
  std::vector<Request> all = requests;
  for (const Value& value : values) {
    for (size_t i = 0; i < requests.size() && all.size() < kMaxOpenChoices; ++i)
      all.emplace_back(requests[i]).arguments.push_back({attribute.name, value});
  }
  return all;
}

}  // namespace

Matcher::Matcher(const Catalogue& catalogue, Canon& canon)
    : catalogue_(catalogue), canon_(canon), terms_(canon.terms()), guesser_(canon) {
  const auto updates = [](const Output& output) { return output.updates >= 0; };
  for (const auto& [name, op] : catalogue.ops) {
    if (std::ranges::any_of(op->outputs, updates)) continue;
    for (const Recipe& recipe : op->recipes) {
      for (int anchor = 0; anchor < std::ssize(op->outputs); ++anchor)
        patterns_.emplace_back(*op, recipe, anchor, catalogue, canon);
    }
  }
  for (const Pattern& pattern : patterns_) {
    for (const Op* const last : pattern.LastOps()) {
      auto entry =
          std::ranges::find_if(by_last_op_, [&](const auto& e) { return e.first == last; });
      if (entry == by_last_op_.end()) entry = by_last_op_.insert(entry, {last, {}});
      entry->second.push_back(&pattern);
    }
  }
}

std::vector<Match> Matcher::Find(TermId term) {
  std::vector<Match> matches;
  std::vector<const Pattern*> queue;
  size_t next = 0;
  const auto is_near = [&](const Pattern* pattern) {
    return terms_.MayLieNear(term, pattern->landmarks);
  };
  const auto enqueue = [&](const std::vector<const Pattern*>& patterns) {
    for (const Pattern* const pattern : patterns) {
      if (is_near(pattern) && std::find(queue.begin() + next, queue.end(), pattern) == queue.end())
        queue.push_back(pattern);
    }
  };
  for (const auto& [last, patterns] : by_last_op_) {
    if (std::ranges::none_of(patterns, is_near)) continue;
    if (last == nullptr || !canon_.Readings(term, last).empty()) enqueue(patterns);
  }
  while (next < queue.size()) {
    const Pattern& pattern = *queue[next++];
    const size_t forms = terms_[term].forms.size();
    guesser_.Walk(pattern, term, [&](const Guess& guess) { Check(pattern, guess, term, matches); });
    if (terms_[term].forms.size() == forms) continue;
    for (const auto& [last, patterns] : by_last_op_) {
      if (last == pattern.op) enqueue(patterns);
    }
  }
  return matches;
}

void Matcher::Check(const Pattern& pattern, const Guess& guess, TermId term,
                    std::vector<Match>& matches) {
  if (std::ranges::count(guess.inputs, term) > 0) return;
  for (const Spelling& spelling : SpellingsOf(pattern, guess, term)) {
    const auto same = [&](const Match& match) {
      return match.call == &spelling.call && match.inputs == guess.inputs;
    };
    if (std::ranges::any_of(matches, same)) return;
    std::vector<TermId> outputs = Evaluate(spelling.expansion, guess.inputs);
    if (outputs[pattern.anchor] != term) continue;
    for (int output = 0; output < std::ssize(outputs); ++output) {
      if (outputs[output] != kNoId)
        terms_.Attach(Form::Of(spelling.call, guess.inputs, output), outputs[output]);
    }
    matches.push_back({&spelling.call, guess.inputs, std::move(outputs), pattern.anchor});
    return;
  }
}

const std::vector<Matcher::Spelling>& Matcher::SpellingsOf(const Pattern& pattern,
                                                           const Guess& guess, TermId term) {
  std::string key;
  const auto add_term = [&](TermId id) {
    AppendBytes<kw_dtype>(key, std::array<kw_dtype, 1>{id == kNoId ? KW_NONE : terms_[id].dtype});
    if (id != kNoId) AppendBytes(key, terms_[id].shape());
  };
  AppendBytes<uintptr_t>(key, std::array{reinterpret_cast<uintptr_t>(&pattern)});
  AppendBytes<Taken>(key, guess.taken);
  std::ranges::for_each(guess.inputs, add_term);
  add_term(term);
  for (const Value* const value : guess.attributes) {
    key += value == nullptr ? '-' : static_cast<char>(value->type);
    if (value == nullptr) continue;
    AppendBytes<int64_t>(key, std::array{value->integer, std::bit_cast<int64_t>(value->real)});
    AppendBytes<int64_t>(key, value->list);
  }
  const auto [entry, added] = spellings_.try_emplace(std::move(key));
  if (!added) return entry->second;

  const Op& op = *pattern.op;
  std::vector<Request> requests{{&op}};
  for (const TermId input : guess.inputs)
    requests[0].inputs.push_back(input == kNoId ? kw_tensor{} : DenseTensorOf(terms_[input]));
  requests[0].outputs.resize(pattern.anchor + 1);
  requests[0].outputs.back() = DenseTensorOf(terms_[term]);
  for (size_t i = 0; i < op.attributes.size(); ++i) {
    if (guess.attributes[i] == nullptr) {
      requests = WithEachChoice(requests, op.attributes[i]);
      continue;
    }
    for (Request& request : requests)
      request.arguments.push_back({op.attributes[i].name, *guess.attributes[i]});
  }
  for (const Request& request : requests) {
    if (std::optional<Spelling> spelling = Spell(pattern, guess, request))
      entry->second.push_back(std::move(*spelling));
  }
  return entry->second;
}

std::optional<Matcher::Spelling> Matcher::Spell(const Pattern& pattern, const Guess& guess,
                                                const Request& request) const {
  Result<Call> call = BindQuietly(request, catalogue_.dtypes);
  if (!call || (pattern.recipe->when && !Holds(pattern.recipe->when, *call))) return {};
  for (size_t step = 0; step < guess.taken.size(); ++step) {
    const Taken taken = guess.taken[step];
    if (taken != Taken::kUnknown &&
        Holds(pattern.recipe->steps[step].when, *call) != (taken == Taken::kYes))
      return {};
  }
  Result<Expansion> expansion = Expand(*pattern.recipe, *call, catalogue_);
  if (!expansion) return {};
  return Spelling{*std::move(call), *std::move(expansion)};
}

std::vector<TermId> Matcher::Evaluate(const Expansion& expansion,
                                      const std::vector<TermId>& inputs) {
  std::vector<TermId> values = inputs;
  values.resize(expansion.values.size(), kNoId);
  const auto terms_of = [&](std::vector<int> places) {
    for (int& place : places) place = place < 0 ? kNoId : values[place];
    return places;
  };
  for (const Expansion::Instruction& instruction : expansion.instructions) {
    if (const View* const view = std::get_if<View>(&instruction.what)) {
      values[instruction.outputs[0]] = canon_.Look(values[instruction.inputs[0]], *view);
      continue;
    }
    const Call& call = *std::get_if<Call>(&instruction.what);
    for (int output = 0; output < std::ssize(instruction.outputs); ++output) {
      if (instruction.outputs[output] < 0) continue;
      values[instruction.outputs[output]] = canon_.Apply(
          Form::Of(call, terms_of(instruction.inputs), output), Shape(call.outputs[output]));
    }
  }
  return terms_of(expansion.results);
}

}  // namespace keyway::host::fusion
