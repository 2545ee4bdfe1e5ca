#include "sunward/compiler/rewrite/masked_terms.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "sunward/compiler/rewrite/add_node.h"

namespace sunward {
namespace {

Expr zero_like(const Expr& value) { return constant(value.type(), 0.0); }

/// The factors of a product whose domain leaves out some terms of a sum.
std::optional<Contraction> find_masked_product(const Graph& graph, Node node) {
  auto* reduce = std::get_if<Reduce>(&node.kind);
  if (reduce == nullptr || !is_float(node.body.type()) || is_ragged(node)) return std::nullopt;
  const Predicate domain = std::exchange(reduce->domain, {});
  if (std::ranges::none_of(reduce->axes, [&](auto& axis) { return domain.uses(axis.name); }))
    return std::nullopt;
  const auto product = find_contraction(graph, node);
  if (!product || domain.uses(node.axes[product->column_dim].name)) return std::nullopt;
  return product;
}

/// A boolean in memory: whether any value that `factor` takes in the product is not finite.
Expr add_flag(Graph& graph, const Node& product, const Expr& factor) {
  const Axes axes = used_by(product.all_axes(), factor);
  Predicate inside;
  for (const Expr& read : loads_in(factor)) {
    if (is_plain_load(read)) inside = inside & inside_tensor(graph, read);
  }
  // x - x is NaN for just those, and a sum is the fastest reduction.
  const Expr term = widened(factor) - widened(factor);
  const Expr sum =
      add_helper(graph, {0, {}, term, Reduce{Reducer::sum, axes, inside}, product.layers});
  return add_helper(graph, {0, {}, apply(Op::bit_not, is_finite(sum)), Map{}, product.layers});
}

/// Turns the product into a choice between `tiled` and a plain sum, which costs little unless it
/// is chosen.
Node tiled_or_plain_sum(Graph& graph, Node node, const Node& tiled, const Contraction& product) {
  const Expr flag = add_flag(graph, node, product.panel);
  node.body = select(flag, node.body, zero_like(node.body));
  const Expr plain = add_helper(graph, node);
  node.body = select(flag, plain, add_helper(graph, tiled));
  node.kind = Map{};
  return node;
}

/// The condition outside which the left factor is zero, if it compares the depth with a row.
std::optional<Predicate> diagonal_guard(const Node& node, const Expr& left) {
  const Axes& depth = node.reduce()->axes;
  if (depth.size() != 1) return std::nullopt;
  for (const Expr& part : post_order(left)) {
    const Predicate& live = part->guard;
    const auto is_diagonal = [&](const Index& margin) {
      return margin.uses(depth[0].name) && !used_by(node.axes, index_value(margin)).empty();
    };
    if (std::ranges::any_of(live.non_negatives(), is_diagonal) &&
        where_not(live, left) == zero_like(left))
      return live;
  }
  return std::nullopt;
}

}  // namespace

bool weighs_values(const ValueFacts& facts, const Node& node, const Contraction& product) {
  return node.reduce()->axes.size() == 1 && node.body.type() == DType::f32 &&
         is_plain_load(unwidened(product.panel)) && facts.is_never_negative(product.broadcast);
}

Graph isolate_hidden_terms(Graph graph,
                           std::function<bool(const Graph&, const Node&)> takes_winograd) {
  const std::vector<Node> nodes = std::exchange(graph.nodes, {});
  const ValueFacts facts(graph, nodes);
  for (Node node : nodes) {
    const auto product = find_masked_product(graph, node);
    if (product && !facts.is_finite(product->panel) && !weighs_values(facts, node, *product) &&
        !(facts.is_variable(product->panel) && takes_winograd && takes_winograd(graph, node)))
      node = tiled_or_plain_sum(graph, node, node, *product);
    graph.nodes.push_back(std::move(node));
  }
  return graph;
}

std::optional<Graph> isolate_in_device_attention(Graph graph, const std::set<TensorId>& fused) {
  const std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (Node node : nodes) {
    const auto product = find_masked_product(graph, node);
    const bool kept_its_domain =
        product && node.reduce()->axes.size() == 1 && !is_constant(graph, product->panel) &&
        where_not(node.reduce()->domain, product->broadcast) == zero_like(node.body);
    if (kept_its_domain && !fused.contains(node.output)) {
      Node tiled = node;
      std::get<Reduce>(tiled.kind).domain = {};
      node = tiled_or_plain_sum(graph, node, tiled, *product);
    }
    graph.nodes.push_back(std::move(node));
  }
  return graph.nodes.size() > nodes.size() ? std::optional(std::move(graph)) : std::nullopt;
}

void add_with_skipped_nans(Graph& graph, const Node& node, const Expr& factor, const Axis& depth,
                           const Predicate& live) {
  // f32 counts exactly this far, and shares the values' vectors.
  const DType counter = largest(depth.extent) < (1 << 23) ? DType::f32 : DType::f64;
  const auto number = [&](const Index& index) { return cast(index_value(index), counter); };
  Expr is_spoilt = constant(DType::boolean, 0.0);
  for (const Index& margin : live.non_negatives()) {
    // A margin is a part that moves with the depth, and a rest. Some bad step is outside it if the
    // one with the least such part is.
    const int64_t stride = margin.stride_of(depth.name).value_or(0);
    const Index moving = stride * depth.index();
    if ((margin - moving).uses(depth.name)) continue;
    const Expr term = select(is_finite(factor), constant(counter, HUGE_VAL), number(moving));
    const Expr least = add_helper(
        graph, {0, used_by(node.axes, factor), term, Reduce{Reducer::min, {depth}}, node.layers});
    const Expr is_outside = apply(Op::less, least, number(moving - margin));
    is_spoilt = is_spoilt->operands.empty() ? is_outside : apply(Op::bit_or, is_spoilt, is_outside);
  }
  const Expr result = add_helper(graph, node);
  graph.nodes.push_back({node.output, node.axes,
                         select(is_spoilt, constant(result.type(), std::nan("")), result), Map{},
                         node.layers});
}

std::optional<Graph> restore_skipped_nans(Graph graph) {
  const std::vector<Node> nodes = std::exchange(graph.nodes, {});
  const ValueFacts facts(graph, nodes);
  for (const Node& node : nodes) {
    const auto product = find_contraction(graph, node);
    const auto live = product && node.reduce()->domain.always()
                          ? diagonal_guard(node, product->broadcast)
                          : std::nullopt;
    if (live && !facts.is_finite(product->panel)) {
      add_with_skipped_nans(graph, node, product->panel, node.reduce()->axes[0], *live);
    } else {
      graph.nodes.push_back(node);
    }
  }
  return graph.nodes.size() > nodes.size() ? std::optional(std::move(graph)) : std::nullopt;
}

}  // namespace sunward
