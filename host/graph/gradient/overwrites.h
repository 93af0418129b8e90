// Which of a graph's nodes change which of its tensors, through any alias.
#pragma once

#include "graph/graph.h"

namespace keyway::host {

// Roots whose storage overlaps count as one memory, and a write to a part changes all of it.
class Overwrites {
 public:
  // The graph must stay as it is.
  explicit Overwrites(const Graph& graph);

  // Names the memory by one of its roots. `root` may be that of a fused copy of the graph: one of
  // the graph's views, or a new tensor, which is alone in its memory.
  TensorId MemoryOf(TensorId root) const;

  // A node that changes the root in that epoch or later, or kNoId: a write, or an op whose result
  // has been placed over it.
  NodeId Since(TensorId root, int32_t epoch) const;

 private:
  const Graph& graph_;
  std::vector<TensorId> memory_;
  std::vector<NodeId> last_write_, last_result_;  // By memory.
};

}  // namespace keyway::host
