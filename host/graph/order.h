// Which nodes a run needs, and in what order.
#pragma once

#include "graph/graph.h"

namespace keyway::host {

// The nodes behind `outputs`, views included, and every write that they or the caller can see. The
// order is depth-first by source slot, except that nothing moves across a write. Fails on a cycle.
Result<std::vector<NodeId>> Order(const Graph& graph, std::span<const TensorId> outputs);

}  // namespace keyway::host
