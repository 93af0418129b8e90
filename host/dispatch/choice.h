// Chooses the kernel for a call, and remembers why each other one lost.
#pragma once

#include <string>
#include <vector>

#include "evidence/evidence.h"

namespace keyway::host {

struct Candidate {
  const Kernel* kernel;
  State state = State::kUnverified;
  bool chosen = false;
  // Why it won or lost.
  std::string reason;
};

}  // namespace keyway::host
