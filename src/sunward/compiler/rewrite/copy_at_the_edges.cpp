#include <algorithm>
#include <utility>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/passes.h"

namespace sunward {

Graph copy_at_the_edges(Graph graph, const std::function<bool(const Node&)>& wants_channels_last) {
  const auto add_copy = [&](TensorId to, TensorId from, const Node& owner) {
    const Axes axes = make_axes("i", graph.tensor(from).shape);
    graph.nodes.push_back({to, axes, graph.at(from, indices_of(axes)), Map{}, owner.layers});
  };
  const auto like = [&](TensorId id) {
    return graph.add_tensor({"", graph.tensor(id).type, graph.tensor(id).shape});
  };
  for (Node& node : std::exchange(graph.nodes, {})) {
    const TensorId result = node.output;
    if (wants_channels_last(node)) {
      const Contraction product = find_contraction(graph, node).value();
      const ExprNode& image = *product.broadcast;
      const bool is_planar = std::ranges::count(graph.inputs, image.source) > 0 &&
                             !image.indices.back().uses(node.reduce()->axes[0].name);
      if (is_planar) {
        const TensorId copy = like(image.source);
        add_copy(copy, image.source, node);
        node.body = graph.at(copy, image.indices) * product.panel;
      }
      if (graph.is_output(result)) node.output = like(result);
    }
    graph.nodes.push_back(node);
    if (node.output != result) add_copy(result, node.output, node);
  }
  return graph;
}

}  // namespace sunward
