// From a graph's nodes to the kernels that a run launches.
#pragma once

#include "graph/graph.h"
#include "graph/planner.h"

namespace keyway::host {

struct Scheduled {
  NodeId node;
  std::shared_ptr<const Plan> plan;
};

// Plans the nodes in `order`. Views and empty nodes need no step. A copy is added beside a node
// whose kernel cannot take an operand as it lies, so that a run has nothing to allocate. With
// `fold`, a node that reads only constants runs now, and its results become constants.
Result<std::vector<Scheduled>> Schedule(Graph& graph, std::span<const NodeId> order,
                                        std::span<const TensorId> outputs, Planner& planner,
                                        bool fold);

// How two tensors lie to each other, as far as is known before memory is planned.
enum class Aliasing : uint8_t { kApart, kSame, kOverlapping };
Aliasing AliasingOf(const Graph& graph, TensorId a, TensorId b);

}  // namespace keyway::host
