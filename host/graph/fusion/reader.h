// Gives each tensor of a graph its term, node by node in the order of a run.
#pragma once

#include "graph/fusion/canon.h"

namespace keyway::host::fusion {

class Reader {
 public:
  Reader(const Graph& graph, Canon& canon);

  void Read(const Node& node);

  // What the tensor holds now. After a write, whatever was made before it gets a new term of which
  // nothing is known, so no match can reach back across the write.
  TermId TermOf(TensorId tensor) { return TermOf(tensor, kMaxViews); }
  // The latest tensor to be computed as that term since the last write, or kNoId.
  TensorId TensorOf(TermId term) const;
  // Whether its term comes from its node's inputs.
  bool IsDerived(TensorId tensor) const { return Known(tensor) && entries_[tensor].derived; }
  // Whether it holds the same in every run, and throughout one.
  bool IsConstant(TensorId tensor) const { return entries_[tensor].constant; }

 private:
  // How long a chain of views is read again after a write.
  static constexpr int kMaxViews = 8;

  struct Entry {
    TermId term = kNoId;
    int32_t writes = 0;  // When it got the term.
    bool derived = false, constant = false, written = false;
  };

  bool Known(TensorId tensor) const {
    const Entry& entry = entries_[tensor];
    return entry.term != kNoId && (entry.constant || entry.writes == writes_);
  }
  TermId TermOf(TensorId tensor, int views);
  TermId TermOfLeaf(TensorId tensor);
  TermId Assign(TensorId tensor, TermId term, bool derived, bool constant);

  const Graph& graph_;
  Canon& canon_;
  std::vector<Entry> entries_;
  std::vector<TensorId> latest_;  // By term.
  int32_t writes_ = 0;
};

}  // namespace keyway::host::fusion
