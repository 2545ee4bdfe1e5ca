#include <algorithm>
#include <set>
#include <utility>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/add_node.h"
#include "sunward/compiler/rewrite/passes.h"
#include "sunward/compiler/rewrite/value_facts.h"

namespace sunward {
namespace {

/// The tensors that a map subtracts from another.
std::set<TensorId> subtracted_tensors(const Graph& graph) {
  std::set<TensorId> found;
  for (const Node& node : graph.nodes) {
    for (const Expr& part : post_order(node.body)) {
      if (part->is(Op::sub) && part->operands[1]->is_load())
        found.insert(part->operands[1]->source);
    }
  }
  return found;
}

/// The sum, in terms of the map's axes, if the map divides one by its number of terms.
std::optional<Node> sum_behind(const Node& map, const std::vector<Node>& nodes,
                               const std::vector<int>& producers) {
  if (!map.is_map() || !map.body->is(Op::div) || !is_plain_load(map.body->operands[0])) return {};
  const Expr& read = map.body->operands[0];
  if (producers[read->source] < 0) return std::nullopt;
  const Node& sum = nodes[producers[read->source]];
  const Reduce* reduce = sum.reduce();
  const bool matches =
      reduce != nullptr && reduce->reducer == Reducer::sum && reduce->domain.always() &&
      (sum.body.type() == DType::f32 || sum.body.type() == DType::f64) && sum.axes == map.axes &&
      read->indices == indices_of(map.axes) &&
      map.body->operands[1] == cast(index_value(product(extents_of(reduce->axes))), read.type());
  return matches ? std::optional(sum) : std::nullopt;
}

Expr refined(Graph& graph, const Node& mean, Node sum) {
  const Expr rough = add_helper(graph, mean);
  sum.body = sum.body - rough;
  const Expr better = rough + (add_helper(graph, sum) / mean.body->operands[1]);
  // An infinite mean would turn into NaN.
  return select(is_finite(better), better, rough);
}

}  // namespace

Graph refine_means(Graph graph) {
  const std::set<TensorId> subtracted = subtracted_tensors(graph);
  const std::vector<int> producers = producers_of(graph);
  const std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (Node node : nodes) {
    if (subtracted.contains(node.output)) {
      if (const auto sum = sum_behind(node, nodes, producers))
        node.body = refined(graph, node, *sum);
    }
    graph.nodes.push_back(std::move(node));
  }
  return graph;
}

}  // namespace sunward
