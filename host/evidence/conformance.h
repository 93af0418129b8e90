// Puts one kernel through its cases, and makes a failure as small as it can be.
#pragma once

#include <string>

#include "evidence/cases.h"
#include "evidence/evidence.h"
#include "evidence/examiner.h"

namespace keyway::host {

struct Conformance {
  Verdict verdict;
  int passed = 0, declined = 0;
  // If it declined a call that its contract admits: the first such call, and what it said.
  std::string first_decline;
  // If it failed: the smallest failing case, and what went wrong in it.
  std::string failing_case, fault;
};

// An error is no verdict, and must not be remembered as one.
Result<Conformance> Examine(const Kernel& kernel, Depth depth, Examiner& examiner);

// The same for one given case, which is not shrunk.
Result<Conformance> Replay(const Kernel& kernel, const Case& test, Examiner& examiner);

}  // namespace keyway::host
