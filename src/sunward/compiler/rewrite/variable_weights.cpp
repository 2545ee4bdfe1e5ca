#include "sunward/compiler/rewrite/variable_weights.h"

#include <algorithm>
#include <map>
#include <utility>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/add_node.h"

namespace sunward {
namespace {

bool has_scattered_input_weights(const Graph& graph, const Node& node) {
  const std::optional<Expr> weights = convolution_weights(node);
  if (!weights || std::ranges::count(graph.inputs, (*weights)->source) == 0) return false;
  const Shape& shape = graph.tensor((*weights)->source).shape;
  const auto after = static_cast<int64_t>(output_channel_dim(node)) + 1;
  return product({shape.begin() + after, shape.end()}) != 1;
}

}  // namespace

bool has_variable_weights(const Graph& graph, const Node& node) {
  constexpr int64_t kFewestWeights = 1 << 13;
  const auto product = find_contraction(graph, node);
  return product && !is_constant(graph, product->panel) &&
         used_by(used_by(node.axes, product->panel), product->broadcast).empty() &&
         point_count(used_by(node.all_axes(), product->panel)) >= kFewestWeights;
}

std::optional<Expr> convolution_weights(const Node& node) {
  const Reduce* reduce = node.reduce();
  if (reduce == nullptr || reduce->reducer != Reducer::sum || reduce->axes.size() < 2 ||
      reduce->axes.size() + 1 != node.axes.size() || !node.body->is(Op::mul)) {
    return std::nullopt;
  }
  const Expr weights = unwidened(node.body->operands[1]);
  const bool matches = is_plain_load(weights) && used_by(node.axes, weights) == Axes{node.axes[1]};
  return matches ? std::optional(weights) : std::nullopt;
}

bool is_flagged_convolution(const Node& node) {
  if (node.body->kind != ExprNode::Kind::select) return false;
  Node plain = node;
  plain.body = node.body->operands[1];
  return convolution_weights(plain).has_value();
}

size_t output_channel_dim(const Node& convolution) {
  const Indices indices = convolution_weights(convolution).value()->indices;
  size_t dim = indices.size() - 1;
  while (dim > 0 && !indices[dim].uses(convolution.axes[1].name)) --dim;
  return dim;
}

Graph copy_variable_weights(Graph graph) {
  std::map<std::pair<TensorId, size_t>, TensorId> copies;
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (has_scattered_input_weights(graph, node)) {
      const Expr weights = convolution_weights(node).value();
      const auto [copy, is_new] = copies.try_emplace({weights->source, output_channel_dim(node)});
      if (is_new) {
        const Axes axes = make_axes("i", graph.tensor(weights->source).shape);
        copy->second = add_node(
            graph, {0, axes, graph.at(weights->source, indices_of(axes)), Map{}, node.layers});
      }
      node.body =
          node.body->operands[0] * cast(graph.at(copy->second, weights->indices), node.body.type());
    }
    graph.nodes.push_back(std::move(node));
  }
  return graph;
}

}  // namespace sunward
