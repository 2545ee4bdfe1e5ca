#include <algorithm>
#include <cstring>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/passes.h"
#include "sunward/compiler/rewrite/value_facts.h"
#include "sunward/core/graph/interpreter.h"
#include "sunward/core/graph/passes.h"
#include "sunward/core/graph/quantized.h"

namespace sunward {
namespace {

/// A factor of a product, with its dequantiser written into it.
struct InlinedFactor {
  Expr value;
  Predicate inside;  ///< Elsewhere the factor was padding.
};

class DequantizerInliner {
 public:
  DequantizerInliner(Graph& graph, bool has_dots)
      : graph_(graph), has_dots_(has_dots), producers_(producers_of(graph)) {}

  /// The product with its factors inlined, if that serves it.
  std::optional<Node> inlined(Node node) {
    if (node.reduce() == nullptr || !node.body->is(Op::mul)) return std::nullopt;
    for (const size_t side : {1, 0}) {
      const auto weights = expand(node.body->operands[side]);
      if (!weights || !weights->inside.always() || !are_finite_weights(weights->value)) continue;
      const Expr other = node.body->operands[1 - side];
      const auto input = has_dots_ ? expand(other) : std::nullopt;
      if (input && sums_integers(node, input->value) && sums_integers(node, weights->value)) {
        node.body = input->value * weights->value;
        Predicate& domain = std::get<Reduce>(node.kind).domain;
        domain = domain & input->inside;
      } else if (!slides(node) && node.reduce()->domain.always()) {
        node.body = other * weights->value;
      } else {
        return std::nullopt;
      }
      return find_contraction(graph_, node) ? std::optional(node) : std::nullopt;
    }
    return std::nullopt;
  }

 private:
  /// Looks through a padded copy too.
  std::optional<InlinedFactor> expand(const Expr& read) {
    if (!read->is_load() || !read->operands.empty() || producers_[read->source] < 0) return {};
    const Node& map = graph_.nodes[producers_[read->source]];
    if (!map.is_map()) return std::nullopt;
    const Expr value = substitute(map.body, assign(map.axes, read->indices));
    std::optional<InlinedFactor> factor =
        is_dequantizer(map) ? InlinedFactor{with_plain_zero(value)} : expand(value);
    if (factor) factor->inside = factor->inside & read->guard;
    return factor;
  }

  /// Zero points that are all the same become a number, which costs a kernel nothing.
  Expr with_plain_zero(const Expr& value) const {
    return transform(value, [&](const Expr& part) {
      if (!part->is(Op::sub) || part->operands[1]->kind != ExprNode::Kind::cast) return part;
      const std::optional<Array>& data = graph_.tensor(part->operands[1]->operands[0]->source).data;
      if (!data || data->size() == 0 ||
          std::memcmp(data->data(), data->data() + 1, data->size() - 1) != 0) {
        return part;
      }
      const Expr zero =
          cast(constant(data->type(), read_scalar(data->type(), data->data(), 0)), part.type());
      return zero == constant(part.type(), 0.0) ? part->operands[0] : part->operands[0] - zero;
    });
  }

  /// Padding multiplies them by zero.
  bool are_finite_weights(const Expr& value) const {
    return is_constant(graph_, value) &&
           std::ranges::all_of(loads_in(value), [&](const Expr& read) {
             return !is_float(read.type()) || all_are_finite(*graph_.tensor(read->source).data);
           });
  }

  /// Whether runs of terms, long enough for dot products, share the factor's scale and zero point.
  bool sums_integers(const Node& node, const Expr& factor) const {
    constexpr int64_t kFewestChannels = 8;
    const auto quantized = find_quantized(factor);
    const Axes& depth = node.reduce()->axes;
    if (!quantized || depth.empty() || (slides(node) && largest(depth[0].extent) < kFewestChannels))
      return false;
    const auto is_shared = [&](const Expr& read) {
      const auto moves = [&](const Index& index) {
        return std::ranges::any_of(
            depth, [&](const Axis& axis) { return index.stride_of(axis.name).value_or(0) != 0; });
      };
      return inside_tensor(graph_, read).always() && std::ranges::none_of(read->indices, moves);
    };
    return std::ranges::all_of(loads_in(quantized->zero), is_shared) &&
           std::ranges::all_of(loads_in(quantized->scale), is_shared);
  }

  Graph& graph_;
  bool has_dots_;
  std::vector<int> producers_;
};

/// `ask`, while the node's dequantised weights have their values, which may decide the answer.
bool with_weights_known(Graph& graph, const Node& node, int threads,
                        const std::function<bool()>& ask) {
  const auto map = std::ranges::find(graph.nodes, node.body->operands[1]->source, &Node::output);
  if (map == graph.nodes.end() || !is_constant(graph, map->body)) return ask();
  Tensor& weights = graph.tensors[map->output];
  weights.data = evaluate_constant(graph, *map, weights.type, to_dims(weights.shape), threads);
  const bool answer = ask();
  weights.data.reset();
  return answer;
}

}  // namespace

Graph inline_dequantizers(Graph graph, int threads, bool has_dots,
                          const std::function<bool(const Graph&, const Node&)>& prefers_floats) {
  if (std::ranges::none_of(graph.nodes, is_dequantizer)) return graph;
  graph = fold_all_but_dequantizers(std::move(graph), threads);
  DequantizerInliner inliner(graph, has_dots);
  for (Node& node : graph.nodes) {
    const std::optional<Node> narrow = inliner.inlined(node);
    const auto stays = [&] { return prefers_floats(graph, node); };
    if (narrow && !(stays() && with_weights_known(graph, node, threads, stays))) node = *narrow;
  }
  return remove_dead_nodes(std::move(graph));
}

}  // namespace sunward
