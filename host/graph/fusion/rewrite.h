// Chooses among the groups that were found, and puts each chosen one's op in its place.
#pragma once

#include "graph/fusion/group.h"

namespace keyway::host::fusion {

// `groups` has, for each node of `order`, those whose last node it is.
void Rewrite(Graph& graph, std::span<const NodeId> order, std::span<const TensorId> outputs,
             std::span<std::vector<Group>> groups, const std::function<bool(const Call&)>& wanted);

}  // namespace keyway::host::fusion
