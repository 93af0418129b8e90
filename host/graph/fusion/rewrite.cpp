#include "graph/fusion/rewrite.h"

namespace keyway::host::fusion {
namespace {

// A group is left alone if it would take longer than this to show that it makes no cycle.
constexpr int kCycleBudget = 256;

// Replacing more is better, and then reading less, and then seeing operands as they are.
auto Merit(const Group& group) {
  const auto operands = std::ranges::count_if(
      group.inputs, [](const Group::Operand& input) { return input.tensor != kNoId; });
  const auto views = std::ranges::count_if(
      group.inputs, [](const Group::Operand& input) { return input.view != nullptr; });
  return std::tuple(group.ops, -operands, -views);
}

class Rewriter {
 public:
  Rewriter(Graph& graph, std::span<const NodeId> order,
           const std::function<bool(const Call&)>& wanted)
      : graph_(graph),
        order_(order),
        wanted_(wanted),
        needed_(graph.tensor_count()),
        turns_(graph.tensor_count(), -1),
        old_nodes_(graph.node_count()) {
    for (int32_t turn = 0; turn < std::ssize(order); ++turn) {
      for (const TensorId output : graph.node(order[turn]).outputs) {
        if (output != kNoId) turns_[output] = turn;
      }
    }
  }

  // It goes from the last node to the first, so a group is met before those that it holds.
  void Run(std::span<const TensorId> outputs, std::span<std::vector<Group>> groups) {
    for (const TensorId output : outputs) Need(output);
    for (size_t turn = order_.size(); turn-- > 0;) {
      const NodeId id = order_[turn];
      const auto is_needed = [&](TensorId tensor) {
        return tensor != kNoId && needed_[tensor] && graph_.tensor(tensor).node == id;
      };
      if (!graph_.node(id).writes() && std::ranges::none_of(graph_.node(id).outputs, is_needed))
        continue;
      std::ranges::stable_sort(groups[turn], std::greater(), Merit);
      if (std::ranges::any_of(groups[turn], [&](const Group& group) { return Apply(group); }))
        continue;
      for (const TensorId input : graph_.node(id).inputs) Need(input);
      for (const TensorId target : graph_.node(id).targets) Need(target);
    }
    for (TensorId id = 0; id < graph_.tensor_count() && !heirs_.empty(); ++id) {
      const auto heir = heirs_.find(graph_.tensor(id).root);
      if (heir != heirs_.end()) graph_.tensor(id).root = heir->second;
    }
  }

 private:
  void Need(TensorId tensor) {
    if (tensor != kNoId) needed_[tensor] = true;
  }

  bool Apply(const Group& group) {
    const auto taken = [&](TensorId id) {
      return id != kNoId && graph_.tensor(id).node >= old_nodes_;
    };
    if (std::ranges::any_of(group.outputs, taken) || MayMakeCycle(group)) return false;

    Node fused{.call = std::make_shared<const Call>(*group.call), .outputs = group.outputs};
    for (const Group::Operand& input : group.inputs) {
      const Result<TensorId> tensor =
          input.view ? graph_.AddView(input.tensor, *input.view) : input.tensor;
      if (!tensor) return false;
      fused.inputs.push_back(*tensor);
    }
    Call call = graph_.CallOf(fused);
    if (!wanted_(call)) return false;

    for (kw_tensor& operand : call.inputs) operand.data = nullptr;
    for (kw_tensor& operand : call.outputs) operand.data = nullptr;
    graph_.Replace(std::move(call), fused.inputs, fused.outputs);
    for (const Group::Operand& input : group.inputs) Need(input.tensor);
    for (const TensorId output : group.outputs) {
      const TensorId root = output == kNoId ? kNoId : graph_.tensor(output).root;
      if (root == output) continue;
      graph_.tensor(output).place = graph_.tensor(root).place;
      graph_.tensor(output).flags |= graph_.tensor(root).flags & KW_VALUE_BOUND;
      heirs_[root] = output;
    }
    return true;
  }

  // Whether an operand depends on an output, which it can only if there are several.
  bool MayMakeCycle(const Group& group) {
    if (std::ssize(group.outputs) - std::ranges::count(group.outputs, kNoId) == 1) return false;
    int32_t first = INT32_MAX;
    for (const TensorId output : group.outputs) {
      if (output != kNoId) first = std::min(first, turns_[output]);
    }
    std::vector<TensorId> pending, seen;
    for (const Group::Operand& input : group.inputs) {
      if (input.tensor == kNoId) continue;
      pending.push_back(input.tensor);
      if (turns_[input.tensor] >= first) first_moved_ = std::min(first_moved_, first);
    }
    first = std::min(first, first_moved_);
    while (!pending.empty() && seen.size() < kCycleBudget) {
      const TensorId tensor = pending.back();
      pending.pop_back();
      if (tensor == kNoId || (tensor < std::ssize(turns_) && turns_[tensor] < first)) continue;
      if (std::ranges::count(group.outputs, tensor) > 0) return true;
      if (std::ranges::count(seen, tensor) > 0) continue;
      seen.push_back(tensor);
      const std::vector<TensorId>& inputs = graph_.node(graph_.tensor(tensor).node).inputs;
      pending.insert(pending.end(), inputs.begin(), inputs.end());
    }
    return !pending.empty();
  }

  Graph& graph_;
  std::span<const NodeId> order_;
  const std::function<bool(const Call&)>& wanted_;
  std::vector<bool> needed_;
  std::vector<int32_t> turns_;  // By tensor: where in the order it was made, or -1 for a leaf.
  // What was made before this turn still depends only on what came before it.
  int32_t first_moved_ = INT32_MAX;
  NodeId old_nodes_;
  // Roots whose place has been taken by an output that was a view of them.
  std::unordered_map<TensorId, TensorId> heirs_;
};

}  // namespace

void Rewrite(Graph& graph, std::span<const NodeId> order, std::span<const TensorId> outputs,
             std::span<std::vector<Group>> groups, const std::function<bool(const Call&)>& wanted) {
  Rewriter(graph, order, wanted).Run(outputs, groups);
}

}  // namespace keyway::host::fusion
