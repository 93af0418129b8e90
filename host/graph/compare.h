// Runs a graph under two policies, and finds the first node on which they disagree.
#pragma once

#include <functional>

#include "graph/program.h"

namespace keyway::host {

struct Comparison {
  Policy first, second;
  double tolerance = 0;
  // Returns whether to go on.
  std::function<bool(const Program::Step&, const Program::Step&)> observe;
};

struct Disagreement {
  TensorId result;
  std::string report;
};

// As kw_graph_compare().
Result<std::optional<Disagreement>> Compare(const Dispatcher& host, const Graph& graph,
                                            std::span<const TensorId> outputs,
                                            const Comparison& comparison);

}  // namespace keyway::host
