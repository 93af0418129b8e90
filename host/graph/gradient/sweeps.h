// The two sweeps of reverse mode: forward to learn what depends on a parameter, and back to append
// the gradient of each such tensor.
#pragma once

#include <unordered_map>

#include "contract/expand.h"
#include "graph/gradient/overwrites.h"

namespace keyway::host {

class Sweeps {
 public:
  // `overwrites` knows the graph's writes, and outlives this.
  Sweeps(Graph& graph, const Overwrites& overwrites);

  // Both take nodes in the order of a run.
  void Forward(std::span<const NodeId> nodes);
  Status Back(std::span<const NodeId> nodes);

  // Between the two: starts the gradient of a loss.
  Status Seed(TensorId loss, TensorId seed);

  // kNoId if none has reached it.
  TensorId GradientOf(TensorId id) { return Of(id).gradient; }

 private:
  struct Facts {
    bool varies = false;  // It depends on a parameter.
    int32_t epoch = 0;    // The first in which a write would part it from its sources.
    // A write through which its op's inputs depend on a parameter, unknown to their sources.
    NodeId hidden_write = kNoId;
    TensorId gradient = kNoId;
  };
  // The latest writes to one memory that Forward() has passed.
  struct Written {
    NodeId any = kNoId, varying = kNoId;
  };

  Facts& Of(TensorId id);
  Written& WritesTo(TensorId id);
  NodeId HiddenWrite(TensorId id);
  void ForwardOp(NodeId id);

  Status BackOp(const Node& node);
  Status ByRule(const Node& node, const Expansion& rule);
  Status ByRecipe(const Node& node, const Expansion& recipe);
  Status CheckUnchanged(const Node& node, const Expansion& expansion,
                        std::span<const TensorId> given) const;
  Error InPlace(NodeId write) const;
  Status Contribute(TensorId id, TensorId gradient);

  Graph& graph_;
  const Overwrites& overwrites_;
  std::vector<Facts> facts_;
  std::unordered_map<TensorId, Written> written_;
};

}  // namespace keyway::host
