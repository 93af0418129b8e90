// The form in which a graph is differentiated. A fused op's rule needs none of its intermediates,
// so the compiler is still free to fuse them.
#pragma once

#include "graph/graph.h"

namespace keyway::host {

// A copy in which each group that spells an op with a gradient rule is that op.
Result<Graph> FusedForm(const Graph& written, std::span<const TensorId> losses);

// For each tensor of `written`, whether it lies between a fused op and its operands, or is a
// constant that the op took in. Such a tensor misses the gradient of that use, though it may have
// others.
std::vector<bool> Bypassed(const Graph& fused, const Graph& written);

// Gives the tensors of `written` their own nodes back. All that has been added since stays.
void Unfuse(Graph& fused, const Graph& written);

}  // namespace keyway::host
