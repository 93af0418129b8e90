// Giving a graph's tensors storage.
#pragma once

#include "graph/graph.h"

namespace keyway::host {

// Zeroed storage of its own for a tensor, on its device.
Result<Place> NewPlace(const Graph& graph, TensorId id);

// As kw_graph_allocate() and kw_graph_place().
Status Allocate(Graph& graph, std::span<const TensorId> tensors);
Status AllocateLeaves(Graph& graph);
Status PlaceAt(Graph& graph, std::span<const TensorId> tensors, Ints offsets);

// A copy that shares no storage with the graph, but for constants.
Result<Graph> DeepCopy(const Graph& graph);

}  // namespace keyway::host
