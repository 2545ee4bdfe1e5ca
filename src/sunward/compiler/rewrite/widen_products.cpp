#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/add_node.h"
#include "sunward/compiler/rewrite/passes.h"

namespace sunward {
namespace {

class ProductWidener {
 public:
  ProductWidener(Graph& graph, bool keeps_bf16)
      : graph_(graph),
        keeps_bf16_(keeps_bf16),
        variable_(graph.inputs.begin(), graph.inputs.end()) {}

  void add(Node node) {
    if (std::ranges::any_of(node.inputs(), [&](TensorId id) { return variable_.contains(id); }))
      variable_.insert(node.output);
    if (gains(node)) {
      const DType type = node.body.type();
      const Expr weights = unwidened(node.body->operands[1]);
      node.body = from_copy(unwidened(node.body->operands[0]), node) *
                  (slides(node) ? from_copy(weights, node) : widened(weights));
      if (type != DType::f32) {
        node.body = cast(add_helper(graph_, node), type);
        node.kind = Map{};
      }
    }
    graph_.nodes.push_back(std::move(node));
  }

 private:
  bool gains(const Node& node) const {
    // With fewer, a kernel copies them all in less time than a launch takes.
    constexpr int64_t kFewestRows = 16;
    if (node.reduce() == nullptr || !node.body->is(Op::mul) || !find_contraction(graph_, node))
      return false;
    const Expr rows = unwidened(node.body->operands[0]);
    const Expr weights = unwidened(node.body->operands[1]);
    if (!is_plain_load(rows) || !is_plain_load(weights)) return false;
    // Only packed weights can be multiplied as bf16.
    const bool is_packed = !variable_.contains(weights->source);
    const auto is_short = [&](const Expr& read) {
      return is_short_float(read.type()) &&
             !(keeps_bf16_ && is_packed && read.type() == DType::bf16);
    };
    return is_short(rows) && is_short(weights) && variable_.contains(rows->source) &&
           (is_packed || slides(node)) &&
           point_count(node.axes) >= kFewestRows * point_count(used_by(node.axes, weights));
  }

  Expr from_copy(const Expr& read, const Node& owner) {
    if (!copies_.contains(read->source)) {
      const Axes axes = make_axes("i", graph_.tensor(read->source).shape);
      copies_[read->source] = add_node(
          graph_,
          {0, axes, widened(graph_.at(read->source, indices_of(axes))), Map{}, owner.layers});
    }
    return graph_.at(copies_[read->source], read->indices);
  }

  Graph& graph_;
  bool keeps_bf16_;
  std::set<TensorId> variable_;  ///< Those that depend on an input.
  std::map<TensorId, TensorId> copies_;
};

}  // namespace

Graph widen_products(Graph graph, bool keeps_bf16) {
  ProductWidener widener(graph, keeps_bf16);
  for (Node& node : std::exchange(graph.nodes, {})) widener.add(std::move(node));
  return graph;
}

}  // namespace sunward
