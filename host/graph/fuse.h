// Finds the recipes of fused ops in a graph.
#pragma once

#include <functional>

#include "graph/graph.h"

namespace keyway::host {

// Replaces each group of the nodes behind `outputs` that spells an op by that op, if `wanted` says
// so of the call. A group is left alone if anything else can see one of its intermediates: another
// node, an output, or storage of its own. It never spans two epochs.
//
// No other node changes, and the op reads tensors that the group depended on, or new views of them.
// Every tensor that is still computed keeps its id, dtype, shape and strides. A result that was a
// view of an intermediate becomes the root of all that lay there, at the same offsets.
Status Fuse(Graph& graph, std::span<const TensorId> outputs,
            const std::function<bool(const Call&)>& wanted);

}  // namespace keyway::host
