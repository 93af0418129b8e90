// Decides where each result and each workspace lies during a run.
#pragma once

#include "graph/schedule.h"

namespace keyway::host {

struct MemoryPlan {
  struct Arena {
    std::shared_ptr<Storage> storage;
    int64_t peak;  // Of live bytes.
  };

  std::vector<Arena> arenas;      // One for each device that needs one.
  std::vector<Place> workspaces;  // By step.
  // By root: the root whose memory it has taken over, which is itself for most.
  std::vector<TensorId> homes;
};

// Gives a place to every root that the steps use, except those at home in a KW_VALUE_BOUND one. An
// output gets storage of its own or a donated leaf's, and the rest share an arena by their
// lifetimes. Without `reuse`, all of them live through the whole run.
Result<MemoryPlan> PlanMemory(Graph& graph, std::span<const Scheduled> steps,
                              std::span<const TensorId> outputs, bool reuse);

}  // namespace keyway::host
