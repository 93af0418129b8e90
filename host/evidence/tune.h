// What `keyway tune` does: stores timings, by which the host then ranks kernels.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "evidence/evidence.h"
#include "evidence/progress.h"

namespace keyway::host {

struct Tuning {
  struct Standing {
    // For each provider, the calls on which it was the fastest of several.
    std::map<std::string, int> wins;
    // For each provider, the calls on which it had no rival but the reference. Those are not timed.
    std::map<std::string, int> unopposed;
  };

  std::map<std::string, Standing> classes;  // By kernel class.
  // A line for each call that could not be timed.
  std::vector<std::string> problems;
};

// If either is cancelled, what was timed is stored.

// Times exactly these calls.
Tuning TuneCalls(std::span<const Call> calls, Evidence& evidence, const Progress& progress = {});

// At each key where kernels compete, times the op's workloads and a spread of shapes and layouts
// around them, most densely where the winner changes. An op's recipe is timed on its workloads.
Tuning TuneOps(std::span<const Op* const> ops, Evidence& evidence, const Progress& progress = {});

}  // namespace keyway::host
