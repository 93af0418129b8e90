// From a match among terms to the nodes that it would replace.
#pragma once

#include "graph/fusion/match.h"
#include "graph/fusion/reader.h"

namespace keyway::host::fusion {

struct Group {
  // A tensor that the nodes depend on, or a view of one that is yet to be added.
  struct Operand {
    TensorId tensor = kNoId;
    std::shared_ptr<const View> view;
  };

  const Call* call;
  std::vector<Operand> inputs;
  std::vector<TensorId> outputs;
  int ops = 0;  // How many it replaces, views aside.
};

class Grouper {
 public:
  Grouper(const Graph& graph, std::span<const NodeId> order, std::span<const TensorId> outputs,
          Canon& canon, Reader& reader);

  // For a match at the tensor that was read last. Nothing if an intermediate can be seen from
  // outside, or if fusing would gain nothing.
  std::optional<Group> Gather(const Match& match, TensorId anchor);

 private:
  // Adds to `nodes_`, `sources_` and `constants_`, going back from the tensor.
  bool Collect(TensorId output, const Match& match);
  bool IsSource(TensorId tensor, const Match& match);
  int32_t ReadersInside(TensorId tensor) const;
  bool IsSealed(std::span<const TensorId> outputs) const;
  // Whether one operand would stand for two results that were computed apart, and so would take
  // both their gradients.
  bool MergesEqualResults();
  std::optional<Group::Operand> OperandFor(TermId term);

  const Graph& graph_;
  Canon& canon_;
  Terms& terms_;
  Reader& reader_;
  std::vector<int32_t> readers_;  // By tensor: the slots that name it, and the caller.
  std::vector<NodeId> nodes_;
  // The views and copies of operands that `nodes_` read. They stay if anything else needs them.
  std::vector<TensorId> sources_;
  // The results that they read and that never change, such as a causal mask. These may stay too.
  std::vector<TensorId> constants_;
};

}  // namespace keyway::host::fusion
