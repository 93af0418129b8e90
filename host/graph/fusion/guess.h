// Guesses the calls that a term may be the result of, by walking a recipe backwards from it.
#pragma once

#include <functional>

#include "graph/fusion/canon.h"

namespace keyway::host::fusion {

// A recipe, made ready to be walked from one of its outputs.
struct Pattern {
  Pattern(const Op& op, const Recipe& recipe, int anchor, const Catalogue& catalogue, Canon& canon);

  // The ops that may compute the anchor, with null for a view.
  std::vector<const Op*> LastOps() const;

  const Op* op;
  const Recipe* recipe;
  int anchor;
  // For each step: its op, or null for a view or a plain assignment.
  std::vector<const Op*> callees;
  // For each step: the first that has the same condition, or -1 if it has none.
  std::vector<int> conditions;
  // Ops that every walk meets, at the furthest that they can be. It spares most walks.
  Vicinity landmarks;
};

enum class Taken : uint8_t { kUnknown, kNo, kYes };

struct Guess {
  std::vector<TermId> inputs;
  // Those that steps pass on as they are, and null for the rest.
  std::vector<const Value*> attributes;
  // At each of the pattern's `conditions`: what the walk took it to be.
  std::vector<Taken> taken;
};

class Guesser {
 public:
  explicit Guesser(Canon& canon) : canon_(canon), terms_(canon.terms()) {}

  // A guess lasts until `visit` returns.
  void Walk(const Pattern& pattern, TermId term, const std::function<void(const Guess&)>& visit);

 private:
  // What the steps after this one need a variable to hold.
  struct Need {
    TermId term = kNoId;
    TermId or_else = kNoId;  // Where two steps disagree on a view or a factor.
    bool viewed = false;     // They read it through views, so it may be any of the term's origins.
  };

  // Each accounts for one more step, and goes on to the one before.
  void Before(int step);
  void Take(int step, int output);
  void TakePermutation(int step, TermId term);
  void TakeOp(int step, const Form& form);
  void ChooseInput(size_t input);

  bool Require(int variable, TermId term, bool viewed);
  void Set(int variable, const Need& need);
  void UndoTo(size_t mark);
  std::vector<TermId> Candidates(const Need& need);
  TermId Fit(TermId term, const ShapePattern& shape);

  Canon& canon_;
  Terms& terms_;
  const Pattern* pattern_ = nullptr;
  const std::function<void(const Guess&)>* visit_ = nullptr;
  Guess guess_;
  std::vector<Need> needs_;
  std::vector<std::pair<int, Need>> trail_;  // What Set() replaced.
  int budget_ = 0;
};

}  // namespace keyway::host::fusion
