// Draws calls from a contract ("Generated cases" in docs/contracts.md).
#pragma once

#include <optional>
#include <vector>

#include "contract/claim.h"
#include "evidence/random.h"

namespace keyway::host {

// The choices behind one call. Its lengths are kept apart from its other random choices, so the
// same sketch can be drawn again with one of them changed, and all that depends on it follows.
struct Sketch {
  uint64_t seed = 0;
  // How many axes a "..." has.
  int rank = 1;
  // Lengths that are not given below are drawn from 1 to this.
  int64_t longest = 4;
  // The answers to size(), in the order asked.
  std::vector<int64_t> sizes;
};

// The integers in a kernel's `when`, which steer draws toward the calls that it admits.
class Hints {
 public:
  explicit Hints(const Claim& claim);

  bool empty() const { return hints_.empty(); }
  // One of them, or a neighbour or multiple of one. Those that follow the name in `slot` go first.
  int64_t Draw(Random& random, int slot = -1) const;

 private:
  struct Hint {
    int slot;  // Of the last name before it, or -1.
    int64_t value;
  };

  std::vector<Hint> hints_;
};

// The call that a sketch gives at `key`, if the op's rules accept it. Adds the sizes that it drew.
std::optional<Call> Draw(Sketch& sketch, const Key& key, const Claim& claim, const Hints& hints,
                         const DTypes& dtypes);

}  // namespace keyway::host
