// Rewrites a graph so that each node finds its operands on the side where it runs.
#pragma once

#include "graph/sides.h"

namespace keyway::host {

// Gives the order with transfers put in. A tensor that both sides use gets a twin on the other one,
// and crosses only when the copy there is out of date. Constants are uploaded now. By the end of a
// run, all that the caller can see is back where the caller put it.
Result<std::vector<NodeId>> Relocate(Graph& graph, std::span<const NodeId> order,
                                     const Sides& sides, const Dispatcher& host);

}  // namespace keyway::host
