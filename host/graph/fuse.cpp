#include "graph/fuse.h"

#include "graph/fusion/rewrite.h"
#include "graph/order.h"

namespace keyway::host {

Status Fuse(Graph& graph, std::span<const TensorId> outputs,
            const std::function<bool(const Call&)>& wanted) {
  const std::vector<NodeId> order = KW_TRY(Order(graph, outputs));
  fusion::Canon canon(graph.catalogue());
  fusion::Reader reader(graph, canon);
  fusion::Matcher matcher(graph.catalogue(), canon);
  fusion::Grouper grouper(graph, order, outputs, canon, reader);

  std::vector<std::vector<fusion::Group>> groups(order.size());
  for (size_t turn = 0; turn < order.size(); ++turn) {
    const Node& node = graph.node(order[turn]);
    reader.Read(node);
    if (node.writes() || node.outputs.size() != 1 || node.outputs[0] == kNoId) continue;
    const fusion::TermId term = reader.TermOf(node.outputs[0]);
    if (node.view && term == reader.TermOf(node.inputs[0])) continue;
    for (const fusion::Match& match : matcher.Find(term)) {
      if (std::optional<fusion::Group> group = grouper.Gather(match, node.outputs[0]))
        groups[turn].push_back(*std::move(group));
    }
  }
  fusion::Rewrite(graph, order, outputs, groups, wanted);
  return {};
}

}  // namespace keyway::host
