#pragma once

#include <utility>

#include "sunward/core/graph/graph.h"

namespace sunward {

/// Appends `node` with a new, unnamed output of its body's type, and gives that output.
inline TensorId add_node(Graph& graph, Node node) {
  node.output = graph.add_tensor({"", node.body.type(), extents_of(node.axes)});
  graph.nodes.push_back(std::move(node));
  return graph.nodes.back().output;
}

/// The same, but gives a load of that output at the node's own axes.
inline Expr add_helper(Graph& graph, const Node& node) {
  return graph.at(add_node(graph, node), indices_of(node.axes));
}

}  // namespace sunward
