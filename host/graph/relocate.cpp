#include "graph/relocate.h"

#include <map>

namespace keyway::host {
namespace {

class Relocation {
 public:
  Relocation(Graph& graph, const Sides& sides, const Dispatcher& host)
      : graph_(graph), sides_(sides), host_(host) {}

  Status Add(NodeId id) {
    Node node = graph_.node(id);
    if (node.view) return {};
    const kw_device side = sides_.on_device[id] ? sides_.device : kw_device{};
    // A target comes too, since the node may write only some of its root.
    for (auto* sources : {&node.inputs, &node.targets}) {
      for (TensorId& source : *sources) {
        if (source == kNoId) continue;
        KW_TRY(Refresh(graph_.tensor(source).root, side));
        source = On(side, source);
      }
    }
    for (TensorId& output : node.outputs) {
      if (output == kNoId) continue;
      const TensorId root = graph_.tensor(output).root;
      if (root == output && sides_.movable[root]) graph_.tensor(root).geometry.device = side;
      newest_[root] = IsHome(side, root) ? Newest::kHome : Newest::kTwin;
      output = On(side, output);
    }
    node.call = std::make_shared<const Call>(MovedTo(*node.call, side));
    graph_.node(id) = std::move(node);
    order_.push_back(id);
    return {};
  }

  Result<std::vector<NodeId>> Finish() && {
    for (const auto& [root, newest] : newest_) {
      if (!sides_.movable[root]) KW_TRY(Refresh(root, graph_.geometry(root).device));
    }
    return std::move(order_);
  }

 private:
  enum class Newest : uint8_t { kHome, kTwin, kBoth };

  bool IsHome(kw_device side, TensorId root) const {
    return SameDevice(side, graph_.geometry(root).device);
  }

  // The tensor as that side has it: itself, or the same part of its root's twin.
  TensorId On(kw_device side, TensorId id) {
    const TensorId root = graph_.tensor(id).root;
    if (IsHome(side, root)) {
      graph_.tensor(id).geometry.device = side;
      return id;
    }
    if (const auto known = twins_.find(id); known != twins_.end()) return known->second;
    const TensorId twin_root = id == root ? kNoId : On(side, root);
    const GraphTensor& own = graph_.tensor(id);
    GraphTensor twin{.geometry = own.geometry,
                     .root = twin_root,
                     .offset = own.offset,
                     .name = own.name,
                     .twin_of = id};
    twin.geometry.device = side;
    return twins_[id] = graph_.Add(std::move(twin));
  }

  // Makes sure that the side has the root's present contents.
  Status Refresh(TensorId root, kw_device side) {
    const bool home = IsHome(side, root);
    Newest& newest = newest_[root];
    if (newest != (home ? Newest::kTwin : Newest::kHome)) return {};
    newest = Newest::kBoth;
    const bool rewrites = home || twins_.contains(root);
    const TensorId from = home ? twins_.at(root) : root, to = On(side, root);
    if (graph_.tensor(root).Has(KW_VALUE_CONSTANT) && graph_.tensor(root).place && !IsCpu(side))
      return UploadConstant(from, to).In(graph_.Label(root));

    const Op* const copy = KW_TRY(graph_.catalogue().Find("contiguize"));
    kw_tensor geometry = graph_.geometry(root);
    geometry.device = {};
    Node transfer{
        .call = std::make_shared<const Call>(KW_TRY(Bind({copy, {geometry}}, graph_.dtypes()))),
        .inputs = {from},
        .outputs = {to}};
    if (rewrites) transfer.targets = {to};
    order_.push_back(graph_.Add(std::move(transfer)));
    return {};
  }

  // Programs share it, as those of one model for several lengths do.
  Status UploadConstant(TensorId from, TensorId to) {
    const kw_tensor source = graph_.Located(from);
    const Extent extent = ExtentOf(source);
    const Device device = KW_TRY(graph_.Open(sides_.device));
    const auto upload = [&]() -> Result<Memory> {
      Memory memory = KW_TRY(device.Allocate(extent.size()));
      KW_TRY(device.Complete([&] {
        return device.Copy(memory.get(), LowestByte(source), extent.size(), KW_COPY_TO_DEVICE,
                           nullptr);
      }));
      return memory;
    };
    const Memory memory = KW_TRY(host_.constants().Share(Format(device.id()), source, upload));
    graph_.tensor(to).place = {Storage::Adopt(device.id(), memory, extent.size()), -extent.low};
    graph_.tensor(to).flags = KW_VALUE_CONSTANT;
    return {};
  }

  Graph& graph_;
  const Sides& sides_;
  const Dispatcher& host_;
  std::map<TensorId, TensorId> twins_;
  std::map<TensorId, Newest> newest_;  // By root.
  std::vector<NodeId> order_;
};

}  // namespace

Result<std::vector<NodeId>> Relocate(Graph& graph, std::span<const NodeId> order,
                                     const Sides& sides, const Dispatcher& host) {
  if (IsCpu(sides.device)) return std::vector(order.begin(), order.end());
  Relocation relocation(graph, sides, host);
  for (const NodeId id : order) KW_TRY(relocation.Add(id));
  return std::move(relocation).Finish();
}

}  // namespace keyway::host
