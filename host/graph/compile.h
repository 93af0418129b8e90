// Turns a graph into a program.
#pragma once

#include "graph/program.h"

namespace keyway::host {

struct CompileOptions {
  Policy policy;
  bool literal = false;
  kw_device device{};
};

// As kw_graph_compile(). The only change to the graph is that its outputs get storage.
Result<std::unique_ptr<Program>> Compile(const Dispatcher& host, Graph& graph,
                                         std::span<const TensorId> outputs,
                                         const CompileOptions& options);

// As kw_graph_supports().
Status CheckSupported(const Dispatcher& host, const Graph& graph, TensorId id,
                      const Policy& policy);

}  // namespace keyway::host
