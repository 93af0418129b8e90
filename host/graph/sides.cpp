#include "graph/sides.h"

#include <map>
#include <numeric>

#include "evidence/effort.h"
#include "evidence/offloading.h"

namespace keyway::host {
namespace {

class SideChooser {
 public:
  SideChooser(const Graph& graph, std::span<const NodeId> order, Planner& planner, Sides& sides)
      : graph_(graph), planner_(planner), sides_(sides) {
    std::ranges::copy_if(order, std::back_inserter(ops_),
                         [&](NodeId id) { return graph.node(id).call != nullptr; });
  }

  Status FindDevice() {
    for (const NodeId id : ops_) {
      for (const auto& [root, written] : RootsOf(id)) {
        const kw_device device = graph_.geometry(root).device;
        if (IsCpu(sides_.device)) sides_.device = device;
        if (IsCpu(device) || SameDevice(device, sides_.device)) continue;
        return Fail(KW_INVALID_ARGUMENT,
                    "{} is on {}, but the program is for {}; compile one for each device",
                    graph_.Label(root), Format(device), Format(sides_.device));
      }
    }
    return {};
  }

  Status FollowTensors(bool asked) {
    const std::vector<bool> entangled = Entangled();
    for (const NodeId id : ops_) {
      bool wanted = asked;
      std::optional<bool> tied;
      for (const auto& [root, written] : RootsOf(id)) {
        const bool there = !IsCpu(graph_.geometry(root).device);
        wanted |= there;
        if (!entangled[root]) continue;
        if (tied && *tied != there)
          return Fail(
              KW_INVALID_ARGUMENT,
              "{} at {} has operands on both the host and {} that cannot be copied across, since "
              "they are written and overlap others or have gaps; contiguize one first",
              graph_.node(id).name(), graph_.Label(graph_.node(id).result()),
              Format(sides_.device));
        tied = there;
      }
      sides_.on_device[id] = tied ? *tied : wanted && RunsOn(id, sides_.device);
    }
    SurveyRoots();
    for (const std::vector<NodeId>& group : Groups()) {
      if (Bounces(group)) Move(group, false);
    }
    return {};
  }

  void FollowTimings() {
    const std::vector<bool> entangled = Entangled();
    std::map<NodeId, OffloadCosts> costs;
    for (const NodeId id : ops_) {
      const auto is_entangled = [&](const Use& use) { return entangled[use.first]; };
      if (std::ranges::any_of(RootsOf(id), is_entangled)) continue;
      const std::optional<OffloadCosts> known = CostsOf(id);
      sides_.on_device[id] = known.has_value();
      if (known) costs.emplace(id, *known);
    }
    SurveyRoots();
    for (const std::vector<NodeId>& group : Groups()) {
      const auto runs = [&](NodeId id) { return RunsOn(id, sides_.device); };
      // Timings first, since planning for the device starts it.
      if (!Pays(group, costs) || !std::ranges::all_of(group, runs)) Move(group, false);
    }
    if (std::ranges::count(sides_.on_device, true) == 0) sides_.device = {};
  }

 private:
  using Use = std::pair<TensorId, bool>;  // A root, and whether the node writes it.
  struct Users {
    bool host_reads = false, host_writes = false, device_writes = false;
  };

  std::vector<Use> RootsOf(NodeId id) const {
    const Node& node = graph_.node(id);
    std::vector<Use> uses;
    for (const auto* operands : {&node.inputs, &node.outputs}) {
      for (const TensorId operand : *operands) {
        if (operand != kNoId)
          uses.emplace_back(graph_.tensor(operand).root, operands == &node.outputs);
      }
    }
    return uses;
  }

  Call CallOf(NodeId id) const { return graph_.CallOf(graph_.node(id)); }
  bool IsConstant(TensorId root) const { return graph_.tensor(root).Has(KW_VALUE_CONSTANT); }
  bool RunsOn(NodeId id, kw_device device) const {
    return static_cast<bool>(planner_.Preview(MovedTo(CallOf(id), device)));
  }
  void Move(std::span<const NodeId> group, bool to_device) {
    for (const NodeId id : group) sides_.on_device[id] = to_device;
  }

  // Roots whose storage overlaps another's, where a run writes. Copies of them on the other side
  // would not see each other's writes. A written root with gaps counts too: they are someone
  // else's, and copying it back would fill them.
  std::vector<bool> Entangled() const {
    std::vector<bool> entangled(graph_.tensor_count());
    std::map<TensorId, bool> written;
    for (const NodeId id : ops_) {
      for (const auto& [root, writes] : RootsOf(id)) {
        if (graph_.tensor(root).place) written[root] |= writes;
        if (writes && !IsDense(graph_.geometry(root))) entangled[root] = true;
      }
    }
    std::vector<Use> uses(written.begin(), written.end());
    const auto start = [&](const Use& use) { return LowestByte(graph_.Located(use.first)); };
    std::ranges::sort(uses, {}, start);

    for (auto first = uses.begin(), last = first; first != uses.end(); first = last) {
      const std::byte* end = start(*first);
      do {
        end = std::max<const std::byte*>(
            end, start(*last) + ExtentOf(graph_.geometry(last->first)).size());
      } while (++last != uses.end() && start(*last) < end);
      const bool tangle = last - first > 1 && std::ranges::any_of(first, last, &Use::second);
      for (const Use& use : std::span(first, tangle ? last : first)) entangled[use.first] = true;
    }
    return entangled;
  }

  void SurveyRoots() {
    users_.assign(graph_.tensor_count(), {});
    for (const NodeId id : ops_) {
      for (const auto& [root, written] : RootsOf(id)) {
        Users& users = users_[root];
        if (!sides_.on_device[id]) (written ? users.host_writes : users.host_reads) = true;
        users.device_writes |= written && sides_.on_device[id];
      }
    }
  }

  // The nodes on the device, in sets that share tensors other than constants.
  std::vector<std::vector<NodeId>> Groups() const {
    std::vector<TensorId> parents(graph_.tensor_count());
    std::iota(parents.begin(), parents.end(), 0);
    const auto find = [&](TensorId root) {
      while (parents[root] != root) root = parents[root] = parents[parents[root]];
      return root;
    };
    const auto leader = [&](NodeId id) {
      return find(graph_.tensor(graph_.node(id).result()).root);
    };
    for (const NodeId id : ops_) {
      for (const auto& [root, written] : RootsOf(id)) {
        if (!sides_.on_device[id] || IsConstant(root)) continue;
        const TensorId joined = leader(id);
        parents[find(root)] = joined;
      }
    }
    std::map<TensorId, size_t> positions;
    std::vector<std::vector<NodeId>> groups;
    for (const NodeId id : ops_) {
      if (!sides_.on_device[id]) continue;
      const auto [position, added] = positions.try_emplace(leader(id), groups.size());
      (added ? groups.emplace_back() : groups[position->second]).push_back(id);
    }
    return groups;
  }

  // Whether it does little work, on data that all comes from nodes on the host and all goes back to
  // them.
  bool Bounces(std::span<const NodeId> group) const {
    bool fed = false;
    for (const NodeId id : group) {
      for (const auto& [root, written] : RootsOf(id)) {
        const bool stays_on_host = IsConstant(root) && IsCpu(graph_.geometry(root).device);
        if (!sides_.movable[root] && !stays_on_host) return false;
        fed |= users_[root].host_writes;
      }
    }
    return fed && std::ranges::all_of(group, [&](NodeId id) {
             return !OutgrowsOperands(CallOf(id)) && RunsOn(id, {});
           });
  }

  // Of the best kernel that was timed. The first such kernel decides the kind of device.
  std::optional<OffloadCosts> CostsOf(NodeId id) {
    const Call call = CallOf(id);
    std::optional<OffloadCosts> best;
    for (const Kernel* kernel : OffloadsAt(call.key(), planner_.host().registry())) {
      const kw_device device{kernel->claim->device, 0};
      if (!IsCpu(sides_.device) && !SameDevice(device, sides_.device)) continue;
      const std::optional<OffloadCosts> costs =
          CostsOfOffload(*kernel, call, planner_.host().evidence());
      if (!costs || (best && best->KernelSeconds() <= costs->KernelSeconds())) continue;
      best = costs;
      sides_.device = device;
    }
    return best;
  }

  // A tensor that enters or leaves the group costs its share of the transfers that were timed for a
  // node that uses it.
  bool Pays(std::span<const NodeId> group, const std::map<NodeId, OffloadCosts>& costs) const {
    double on_host = 0, on_device = 0;
    std::map<Use, double> crossings;
    for (const NodeId id : group) {
      const OffloadCosts& cost = costs.at(id);
      on_host += cost.HostSeconds();
      on_device += cost.KernelSeconds();
      for (const Use& use : RootsOf(id)) {
        const TensorId root = use.first;
        const Users& users = users_[root];
        const bool enters =
            !IsConstant(root) && (graph_.tensor(root).node == kNoId || users.host_writes);
        const bool leaves = use.second && (users.host_reads || !sides_.movable[root]);
        const double seconds = cost.TransferSeconds(ExtentOf(graph_.geometry(root)).size());
        if (enters) crossings.try_emplace({root, false}, seconds);
        if (leaves) crossings.try_emplace({root, true}, seconds);
      }
    }
    for (const auto& [use, seconds] : crossings) on_device += seconds;
    return on_host > kTunedMargin * on_device;
  }

  const Graph& graph_;
  Planner& planner_;
  Sides& sides_;
  std::vector<NodeId> ops_;   // In order, less the views.
  std::vector<Users> users_;  // By root.
};

}  // namespace

Result<Sides> ChooseSides(const Graph& graph, std::span<const NodeId> order,
                          std::span<const TensorId> outputs, Planner& planner, kw_device asked,
                          bool by_timings) {
  Sides sides{asked, std::vector<bool>(graph.node_count())};
  for (TensorId id = 0; id < graph.tensor_count(); ++id) {
    const GraphTensor& tensor = graph.tensor(id);
    sides.movable.push_back(tensor.node != kNoId && !tensor.place && !tensor.Has(KW_VALUE_BOUND));
  }
  for (const TensorId output : outputs) sides.movable[graph.tensor(output).root] = false;

  SideChooser chooser(graph, order, planner, sides);
  KW_TRY(chooser.FindDevice());
  if (!IsCpu(sides.device)) {
    // Or every node would quietly fall back to the host.
    KW_TRY(graph.Open(sides.device));
    KW_TRY(chooser.FollowTensors(!IsCpu(asked)));
  } else if (by_timings && !planner.host().registry().devices().All().empty()) {
    chooser.FollowTimings();
  }
  return sides;
}

}  // namespace keyway::host
