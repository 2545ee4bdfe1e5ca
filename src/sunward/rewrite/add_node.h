#pragma once

#include <utility>

#include "sunward/graph/graph.h"

namespace sunward {

/// Appends `node` with a new, unnamed output of its body's type, and gives that output.
inline TensorId add_node(Graph& graph, Node node) {
  node.output = graph.add_tensor({"", node.body.type(), extents_of(node.axes)});
  graph.nodes.push_back(std::move(node));
  return graph.nodes.back().output;
}

}  // namespace sunward
