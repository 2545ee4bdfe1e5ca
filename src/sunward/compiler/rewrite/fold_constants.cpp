#include <algorithm>
#include <utility>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/passes.h"
#include "sunward/core/graph/interpreter.h"
#include "sunward/core/graph/passes.h"
#include "sunward/core/graph/quantized.h"

namespace sunward {

namespace {

bool varies_with_sizes(const Node& node) {
  return depends_on_sizes(extents_of(node.all_axes())) ||
         std::ranges::any_of(node.expressions(),
                             [](const Expr& e) { return depends_on_sizes(e); }) ||
         (node.reduce() != nullptr && depends_on_sizes(node.reduce()->domain.non_negatives()));
}

Graph fold_unless(Graph graph, int threads, bool (*stays)(const Node&)) {
  const auto is_known = [&](TensorId id) { return graph.tensor(id).data.has_value(); };
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (is_result(graph, node.output) || !std::ranges::all_of(node.inputs(), is_known) ||
        varies_with_sizes(node) || stays(node)) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    Tensor& tensor = graph.tensors[node.output];
    tensor.data = evaluate_constant(graph, node, tensor.type, to_dims(tensor.shape), threads);
  }
  return remove_dead_nodes(std::move(graph));
}

}  // namespace

Graph round_literals(Graph graph) {
  const auto as_in_kernels = [](const Expr& part) {
    const bool is_single = is_float(part.type()) && part.type() != DType::f64;
    if (part->kind != ExprNode::Kind::constant || !is_single) return part;
    return constant(part.type(), convert(part->value, DType::f64, DType::f32));
  };
  for (Node& node : graph.nodes)
    node = map_expressions(node, [&](const Expr& expr) { return transform(expr, as_in_kernels); });
  return graph;
}

Graph fold_constants(Graph graph, int threads) {
  return fold_unless(std::move(graph), threads, [](const Node&) { return false; });
}

Graph fold_all_but_dequantizers(Graph graph, int threads) {
  return fold_unless(std::move(graph), threads, is_dequantizer);
}

}  // namespace sunward
