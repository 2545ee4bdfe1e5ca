#include <algorithm>
#include <utility>

#include "sunward/graph/interpreter.h"
#include "sunward/graph/passes.h"
#include "sunward/rewrite/passes.h"

namespace sunward {

Graph fold_constants(Graph graph, int threads) {
  const auto is_known = [&](TensorId id) { return graph.tensor(id).data.has_value(); };
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (graph.is_output(node.output) || !std::ranges::all_of(node.inputs(), is_known)) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    Tensor& tensor = graph.tensors[node.output];
    tensor.data = evaluate_constant(graph, node, tensor.type, to_dims(tensor.shape), threads);
  }
  return remove_dead_nodes(std::move(graph));
}

}  // namespace sunward
