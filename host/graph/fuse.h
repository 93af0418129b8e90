// Finds the recipes of fused ops in a graph.
#pragma once

#include <functional>

#include "graph/graph.h"

namespace keyway::host {

// Puts the nodes behind `outputs` in canonical form, and replaces each group of them that spells an
// op by that op, if `wanted` says so of the call. A group is left alone if anything else can see
// one of its intermediates: another node, an output, or storage of its own. It never spans two
// epochs. Every tensor that is still computed keeps its id, dtype, shape and strides.
Status Fuse(Graph& graph, std::span<const TensorId> outputs,
            const std::function<bool(const Call&)>& wanted);

}  // namespace keyway::host
