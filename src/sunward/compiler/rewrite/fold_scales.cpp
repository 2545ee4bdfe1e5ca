#include <algorithm>
#include <cmath>
#include <utility>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/add_node.h"
#include "sunward/compiler/rewrite/passes.h"
#include "sunward/compiler/rewrite/value_facts.h"
#include "sunward/core/graph/passes.h"

namespace sunward {
namespace {

/// value * factor + shift, where `value` reads a tensor at the node's own axes.
struct Affine {
  Expr value;
  Expr factor;
  Expr shift;
};

bool is_own_element(const Node& node, const Expr& expr) {
  return is_plain_load(expr) && expr->indices == indices_of(node.axes);
}

bool is_finite_constant(const Graph& graph, const Expr& expr) {
  return expr->is_load() && expr->operands.empty() && is_constant(graph, expr) &&
         all_are_finite(*graph.tensor(expr->source).data);
}

std::optional<Affine> match_affine(const Graph& graph, const Node& node) {
  if (!node.is_map() || node.body.type() != DType::f32 || !node.body->is(Op::add)) return {};
  const Expr& left = node.body->operands[0];
  const bool scaled = left->is(Op::mul);
  const Affine affine{scaled ? left->operands[0] : left,
                      scaled ? left->operands[1] : constant(DType::f32, 1.0),
                      node.body->operands[1]};
  const bool matches = is_own_element(node, affine.value) && is_constant(graph, affine.shift) &&
                       (!scaled || is_finite_constant(graph, affine.factor));
  return matches ? std::optional(affine) : std::nullopt;
}

class ScaleFolder {
 public:
  explicit ScaleFolder(Graph& graph)
      : graph_(graph),
        producers_(producers_of(graph)),
        consumers_(consumers_of(graph)),
        old_nodes_(std::exchange(graph.nodes, {})) {}

  void run() {
    for (const Node& node : old_nodes_) graph_.nodes.push_back(folded(node).value_or(node));
  }

 private:
  /// The node behind `value`, in terms of the reader's axes, if nothing else reads it.
  std::optional<Node> private_producer(const Node& reader, const Expr& value) const {
    const TensorId id = value->source;
    if (producers_[id] < 0 || consumers_[id].size() != 1 || graph_.is_output(id)) return {};
    const Node& producer = old_nodes_[producers_[id]];
    return producer.axes == reader.axes ? std::optional(producer) : std::nullopt;
  }

  std::optional<Node> folded(Node node) {
    const auto norm = match_affine(graph_, node);
    if (!norm || !norm->factor->is_load()) return std::nullopt;
    Expr shift = norm->shift;
    std::optional<Node> sum = private_producer(node, norm->value);
    if (const auto bias = sum ? match_affine(graph_, *sum) : std::nullopt) {
      if (bias->factor->is_load()) return std::nullopt;
      shift = (bias->shift * norm->factor) + shift;
      sum = private_producer(node, bias->value);
    }
    if (!sum || !scale_weights(*sum, norm->factor)) return std::nullopt;
    sum->output = graph_.add_tensor({"", DType::f32, extents_of(node.axes)});
    graph_.nodes.push_back(*sum);
    node.body = graph_.at(sum->output, indices_of(node.axes)) + tabulate(shift, node.axes, node);
    return node;
  }

  bool scale_weights(Node& sum, const Expr& factor) {
    if (sum.reduce() == nullptr || sum.reduce()->reducer != Reducer::sum) return false;
    if (!sum.body->is(Op::mul)) return false;
    const Expr& weights = sum.body->operands[1];
    const auto fits = [&](const Axis& axis) {
      return uses(weights, axis.name) || !uses(factor, axis.name);
    };
    if (!is_plain_load(weights) || !is_constant(graph_, weights) ||
        !inside_tensor(graph_, weights).always() || !std::ranges::all_of(sum.axes, fits)) {
      return false;
    }
    sum.body = sum.body->operands[0] * tabulate(weights * factor, sum.all_axes(), sum);
    return true;
  }

  /// A new node that holds the constant `value`, over those of `axes` that it uses.
  Expr tabulate(const Expr& value, Axes axes, const Node& owner) {
    std::erase_if(axes, [&](const Axis& axis) { return !uses(value, axis.name); });
    return graph_.at(add_node(graph_, {0, axes, value, Map{}, owner.layers}), indices_of(axes));
  }

  Graph& graph_;
  std::vector<int> producers_;
  std::vector<std::vector<int>> consumers_;
  std::vector<Node> old_nodes_;
};

}  // namespace

Graph fold_scales(Graph graph) {
  ScaleFolder(graph).run();
  return remove_dead_nodes(std::move(graph));
}

}  // namespace sunward
