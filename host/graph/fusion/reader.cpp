#include "graph/fusion/reader.h"

namespace keyway::host::fusion {

Reader::Reader(const Graph& graph, Canon& canon)
    : graph_(graph), canon_(canon), entries_(graph.tensor_count()) {
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    for (const TensorId target : graph.node(id).targets) {
      if (target != kNoId) entries_[graph.tensor(target).root].written = true;
    }
  }
}

void Reader::Read(const Node& node) {
  if (node.writes()) {
    ++writes_;
    return;
  }
  std::vector<TermId> inputs;
  bool constant = true;
  for (const TensorId input : node.inputs) {
    inputs.push_back(input == kNoId ? kNoId : TermOf(input));
    constant &= input == kNoId || IsConstant(input);
  }
  for (int slot = 0; slot < std::ssize(node.outputs); ++slot) {
    const TensorId output = node.outputs[slot];
    if (output == kNoId) continue;
    const TermId term = node.view ? canon_.Look(inputs[0], *node.view)
                                  : canon_.Apply(Form::Of(*node.call, inputs, slot),
                                                 Shape(graph_.geometry(output)));
    Assign(output, term, true, constant);
    latest_.resize(std::max<size_t>(latest_.size(), term + 1), kNoId);
    latest_[term] = output;
  }
}

TensorId Reader::TensorOf(TermId term) const {
  const TensorId tensor = term < std::ssize(latest_) ? latest_[term] : kNoId;
  const bool current = tensor != kNoId && entries_[tensor].writes == writes_;
  return current && entries_[tensor].term == term ? tensor : kNoId;
}

TermId Reader::TermOf(TensorId tensor, int views) {
  if (Known(tensor)) return entries_[tensor].term;
  const NodeId maker = graph_.tensor(tensor).node;
  if (maker == kNoId || !graph_.node(maker).view || views == 0) return TermOfLeaf(tensor);
  const Node& node = graph_.node(maker);
  return Assign(tensor, canon_.Look(TermOf(node.inputs[0], views - 1), *node.view), true, false);
}

TermId Reader::TermOfLeaf(TensorId id) {
  const GraphTensor& tensor = graph_.tensor(id);
  const kw_tensor& geometry = tensor.geometry;
  // Gradients flow to a parameter, so it must stay an operand.
  const bool constant = tensor.Has(KW_VALUE_CONSTANT) && !tensor.Has(KW_VALUE_PARAMETER);
  const bool is_number = constant && tensor.place && geometry.device.kind == KW_DEVICE_CPU &&
                         kw_numel(&geometry) == 1 && KW_BLOCK_LENGTH(geometry.dtype) == 1;
  const TermId term = is_number ? canon_.Uniform(geometry.dtype, Shape(geometry),
                                                 ElementAt(geometry.dtype, tensor.place.data()))
                                : canon_.terms().AddCore(geometry.dtype, Shape(geometry));
  return Assign(id, term, false, constant);
}

TermId Reader::Assign(TensorId tensor, TermId term, bool derived, bool constant) {
  Entry& entry = entries_[tensor];
  entry.term = term;
  entry.writes = writes_;
  entry.derived = derived;
  entry.constant = constant && !entries_[graph_.tensor(tensor).root].written;
  return term;
}

}  // namespace keyway::host::fusion
