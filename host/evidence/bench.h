// What `keyway bench` does: times all the alternatives for a call, beside one another.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "evidence/evidence.h"
#include "evidence/progress.h"
#include "evidence/roofline.h"

namespace keyway::host {

struct NamedCall {
  std::string name;
  Call call;
};

// An op's workloads, but for those with a dtype that this host lacks.
std::vector<NamedCall> WorkloadsOf(const Op& op, const DTypes& dtypes);

// The kernels besides the reference that admit a call and have not failed, in order of priority.
// Offloads are among them. Each passes through the gate.
std::vector<const Kernel*> Contenders(const Call& call, Evidence& evidence);

struct Benchmark {
  struct Entry {
    const Kernel* kernel;
    double seconds;  // The best time of one call.
    double share;    // Of the roofline.
  };

  NamedCall workload;
  Work work;
  std::vector<Entry> entries;  // The fastest first.
  // A line for each alternative that was not timed, with the reason.
  std::vector<std::string> omissions;
};

// It stores no timing. If it is cancelled, it returns those that were finished.
std::vector<Benchmark> Bench(std::span<const NamedCall> calls, Evidence& evidence,
                             Roofline& roofline, const Progress& progress = {});

}  // namespace keyway::host
