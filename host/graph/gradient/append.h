// Shorthand for passes that add nodes to a graph.
#pragma once

#include "contract/expand.h"
#include "graph/graph.h"

namespace keyway::host {

// The first result of an op or a view.
Result<TensorId> AppendOp(Graph& graph, std::string_view op, std::initializer_list<TensorId> inputs,
                          std::vector<Argument> arguments = {});

// A view, of a contiguous copy if it is a reshape that strides cannot express.
Result<TensorId> AppendView(Graph& graph, TensorId source, const View& view);

Result<TensorId> AppendCast(Graph& graph, TensorId source, kw_dtype dtype);

// Zeros with the dtype and the device of `like`.
Result<TensorId> AppendZeros(Graph& graph, TensorId like, const Dims& shape);

// `count` indices start, start + step, ..., on the device of `like`.
Result<TensorId> AppendIndices(Graph& graph, TensorId like, int64_t start, int64_t step,
                               int64_t count);

// Adds the instructions, with `given` for the first values, and returns the results.
Result<std::vector<TensorId>> AppendExpansion(Graph& graph, const Expansion& expansion,
                                              std::vector<TensorId> given);

}  // namespace keyway::host
