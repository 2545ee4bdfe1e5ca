#include <algorithm>
#include <set>
#include <utility>

#include "sunward/rewrite/access.h"
#include "sunward/rewrite/passes.h"
#include "sunward/rewrite/winograd.h"

namespace sunward {
namespace {

/// Adds a copy of what `read` reaches, with zeros outside its tensor, and reads that instead.
Expr read_padded(Graph& graph, const Expr& read, const std::vector<LayerId>& layers) {
  const Shape shape = graph.tensor(read->source).shape;
  Axes axes;
  Indices from;
  Indices shifted;
  Predicate inside;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    const Index& index = read->indices[dim];
    axes.push_back({"i" + std::to_string(dim), index.highest() - index.lowest() + 1});
    from.push_back(axes.back().index() + index.lowest());
    shifted.push_back(index - index.lowest());
    inside = inside & Predicate::inside(from.back(), shape[dim]);
  }
  const TensorId padded = graph.add_tensor({"", read.type(), extents_of(axes)});
  graph.nodes.push_back({padded, axes, graph.at(read->source, from, inside), Map{}, layers});
  return graph.at(padded, shifted);
}

}  // namespace

Graph pad_convolutions(Graph graph, Algorithms algorithms, const std::set<LayerId>& direct) {
  std::set<TensorId> variable(graph.inputs.begin(), graph.inputs.end());
  const auto is_variable = [&](TensorId id) { return variable.contains(id); };
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (std::ranges::any_of(node.inputs(), is_variable)) variable.insert(node.output);
    const auto contraction = find_contraction(graph, node);
    const bool pads_itself = may_change_algorithm(node, algorithms, direct) &&
                             suits_winograd(graph, node) &&
                             !is_variable(contraction->panel->source);
    if (contraction && !pads_itself) {
      Predicate& domain = std::get<Reduce>(node.kind).domain;
      const auto& [image, weights, column_dim] = *contraction;
      if (!domain.always() && is_plain_load(image) && is_plain_load(weights) &&
          inside_tensor(graph, weights).always() &&
          std::ranges::is_permutation(inside_tensor(graph, image).non_negatives(),
                                      domain.non_negatives())) {
        node.body = read_padded(graph, image, node.layers) * weights;
        domain = {};
      }
    }
    graph.nodes.push_back(std::move(node));
  }
  return graph;
}

}  // namespace sunward
