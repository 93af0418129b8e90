// What changed between two builds of a provider, judged from their contracts.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "contract/lower.h"

namespace keyway::host {

struct Change {
  enum class Kind : uint8_t { kRemoved, kWeakened, kAdded, kStrengthened, kChanged };

  // Whether a user of the old build could break. What cannot be told, as with two `when`
  // conditions, counts as weakened.
  bool breaking() const { return kind == Kind::kRemoved || kind == Kind::kWeakened; }

  Kind kind;
  // "key", "op", "dtype", or the claim that changed, such as "precision" or "layout of x".
  std::string what;
  // Empty where something was added or removed.
  std::string before, after;
  // "provider", an op, a dtype, or a key as Format() writes it.
  std::string subject;
  // Set if the subject is a key. Its op belongs to one of the two catalogues.
  std::optional<Key> key;
};

// "weakened"
std::string_view Name(Change::Kind kind);

// A pack, with the catalogue into which it was lowered.
struct Build {
  const Pack& pack;
  const Catalogue& catalogue;
};

// Changes to the provider, to its own dtypes and ops, and then to its keys.
std::vector<Change> Diff(const Build& before, const Build& after);

}  // namespace keyway::host
