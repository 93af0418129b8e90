// Decides which of a graph's nodes run on its device, and which on the host.
#pragma once

#include "graph/graph.h"
#include "graph/planner.h"

namespace keyway::host {

struct Sides {
  // The one accelerator that a program may use, or the CPU if it uses none.
  kw_device device{};
  std::vector<bool> on_device;  // By node.
  // By root: whether it has no storage and no one but the steps sees it, so it can lie anywhere.
  std::vector<bool> movable;
};

// A node runs on the device if that was `asked` for or holds one of its operands, and can run it.
// A graph that names no device stays on the host, except that with `by_timings` a group of nodes
// moves where stored timings say that it wins.
Result<Sides> ChooseSides(const Graph& graph, std::span<const NodeId> order,
                          std::span<const TensorId> outputs, Planner& planner, kw_device asked,
                          bool by_timings);

}  // namespace keyway::host
