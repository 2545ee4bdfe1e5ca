#include <algorithm>
#include <utility>

#include "sunward/compiler/rewrite/masked_terms.h"
#include "sunward/compiler/rewrite/passes.h"

namespace sunward {
namespace {

/// Appends nodes that do the work of `node` without its domain, if it is a product that can.
bool add_unmasked(Graph& graph, const ValueFacts& facts, Node node) {
  auto* reduce = std::get_if<Reduce>(&node.kind);
  if (reduce == nullptr || reduce->domain.always() || is_ragged(node)) return false;
  const Predicate domain = std::exchange(reduce->domain, {});
  const auto product = find_contraction(graph, node);
  const auto safe_everywhere = [&](const Expr& operand) {
    const Expr read = unwidened(operand);
    return is_plain_load(read) && inside_tensor(graph, read).always();
  };
  if (!product || !safe_everywhere(product->broadcast) || !safe_everywhere(product->panel)) {
    return false;
  }
  const Expr zero = constant(node.body.type(), 0.0);
  if (std::ranges::none_of(reduce->axes, [&](auto& axis) { return domain.uses(axis.name); })) {
    const TensorId all = graph.add_tensor({"", zero.type(), extents_of(node.axes)});
    const Expr masked = select(test(domain), graph.at(all, indices_of(node.axes)), zero);
    graph.nodes.push_back({all, node.axes, node.body, node.kind, node.layers});
    graph.nodes.push_back({node.output, node.axes, masked, Map{}, node.layers});
    return true;
  }
  if (domain.uses(node.axes[product->column_dim].name)) return false;
  node.body = guarded(domain, product->broadcast, zero) * product->panel;
  if (weighs_values(facts, node, *product) && !facts.is_finite(product->panel))
    reduce->domain = domain;
  graph.nodes.push_back(std::move(node));
  return true;
}

}  // namespace

Graph unmask_products(Graph graph) {
  const std::vector<Node> nodes = std::exchange(graph.nodes, {});
  const ValueFacts facts(graph, nodes);
  for (const Node& node : nodes) {
    if (!add_unmasked(graph, facts, node)) graph.nodes.push_back(node);
  }
  return graph;
}

}  // namespace sunward
