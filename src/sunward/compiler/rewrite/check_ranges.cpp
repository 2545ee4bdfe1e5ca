#include <algorithm>
#include <utility>

#include "sunward/compiler/rewrite/passes.h"
#include "sunward/core/graph/tables.h"

namespace sunward {
namespace {

void require_range(Graph& graph, TensorId id, const std::vector<LayerId>& layers) {
  const Tensor table = graph.tensor(id);
  if (!table.values) return;
  const Axes axes = make_axes("r", table.shape);
  const Expr value = graph.at(id, indices_of(axes));
  const auto limit = [&](int64_t end) { return constant(table.type, Scalar{.integer = end}); };
  const Expr inside =
      apply(Op::bit_and, apply(Op::less_equal, limit(table.values->range.min), value),
            apply(Op::less_equal, value, limit(table.values->range.max)));
  add_requirement(graph, axes, inside, range_message(graph, id), layers);
}

}  // namespace

Graph check_ranges(Graph graph) {
  const std::vector<int> producers = producers_of(graph);
  const std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (TensorId id = 0; id < std::ssize(producers); ++id) {
    if (producers[id] < 0 && (graph.tensor(id).data || std::ranges::count(graph.inputs, id) > 0))
      require_range(graph, id, {});
  }
  for (const Node& node : nodes) {
    graph.nodes.push_back(node);
    require_range(graph, node.output, node.layers);
  }
  return graph;
}

}  // namespace sunward
