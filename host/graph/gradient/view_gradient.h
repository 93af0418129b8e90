// Gradients of views, which are no ops and so have no contract to hold a rule.
#pragma once

#include "graph/graph.h"

namespace keyway::host {

// The tensor whose elements a view shows. That is its source, except for a strided view that may
// reach past its source into the rest of their root.
TensorId ShownBy(const Graph& graph, const Node& view);

// Appends the gradient of ShownBy(view), given that of the view.
Result<TensorId> AppendViewGradient(Graph& graph, const Node& view, TensorId gradient);

}  // namespace keyway::host
