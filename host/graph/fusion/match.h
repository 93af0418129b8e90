// Finds the ops whose recipes a term spells. A guess counts only if the recipe, written out for the
// guessed call and put in canonical form, gives that very term, so a match cannot be wrong.
#pragma once

#include <deque>

#include "contract/expand.h"
#include "graph/fusion/guess.h"

namespace keyway::host::fusion {

struct Match {
  const Call* call;  // The matcher's, with contiguous operands on the CPU.
  std::vector<TermId> inputs, outputs;
  int anchor;  // The output that is the term.
};

class Matcher {
 public:
  Matcher(const Catalogue& catalogue, Canon& canon);

  // Each match also becomes a form of the term, through which a larger recipe can find it.
  std::vector<Match> Find(TermId term);

 private:
  struct Spelling {
    Call call;
    Expansion expansion;
  };

  void Check(const Pattern& pattern, const Guess& guess, TermId term, std::vector<Match>& matches);
  // The calls that a guess may stand for: one for each choice of the enums and booleans that it
  // leaves open, if the conditions then come out as guessed.
  const std::vector<Spelling>& SpellingsOf(const Pattern& pattern, const Guess& guess, TermId term);
  std::optional<Spelling> Spell(const Pattern& pattern, const Guess& guess,
                                const Request& request) const;
  std::vector<TermId> Evaluate(const Expansion& expansion, const std::vector<TermId>& inputs);

  const Catalogue& catalogue_;
  Canon& canon_;
  Terms& terms_;
  Guesser guesser_;
  std::deque<Pattern> patterns_;
  std::vector<std::pair<const Op*, std::vector<const Pattern*>>> by_last_op_;
  // Layers repeat their shapes, so most guesses have been bound and expanded before.
  std::unordered_map<std::string, std::vector<Spelling>> spellings_;
};

}  // namespace keyway::host::fusion
