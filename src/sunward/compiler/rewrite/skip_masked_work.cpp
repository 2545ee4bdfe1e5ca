#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/masked_terms.h"
#include "sunward/compiler/rewrite/passes.h"
#include "sunward/compiler/rewrite/value_facts.h"
#include "sunward/core/graph/passes.h"

namespace sunward {
namespace {

/// Matrices that hold one value from diagonal `first` to `last`, and another elsewhere.
struct Band {
  int64_t first = 0;
  int64_t last = 0;
  Expr inside;
  Expr outside;

  Predicate holds(const Indices& position) const {
    const Index diagonal = position.back() - position.end()[-2];
    return Predicate::at_least(diagonal, first) & Predicate::at_least(last, diagonal);
  }
};

std::optional<Band> as_band(const Array& values) {
  if (values.dims().size() < 2 || values.size() == 0) return std::nullopt;
  const int64_t columns = values.dims().back();
  const int64_t rows = values.dims().end()[-2];
  const auto is_inside = [&](int64_t offset) {
    return values.at(offset).integer == values.at(0).integer;
  };
  int64_t right = 1;
  int64_t down = 1;
  while (right < columns && is_inside(right)) ++right;
  while (down < rows && is_inside(down * columns)) ++down;
  if (right == columns && down == rows) return std::nullopt;
  const Scalar outside = values.at(right < columns ? right : down * columns);
  for (int64_t offset = 0; offset < values.size(); ++offset) {
    const int64_t diagonal = (offset % columns) - (offset / columns % rows);
    const Scalar expected = diagonal > -down && diagonal < right ? values.at(0) : outside;
    if (values.at(offset).integer != expected.integer) return std::nullopt;
  }
  return Band{1 - down, right - 1, constant(values.type(), values.at(0)),
              constant(values.type(), outside)};
}

/// A softmax's hidden score stays minus infinity less its row's maximum, and its weight stays zero
/// times its row's scale. If those are not finite, the row's live weights are NaN anyway.
Expr through_softmax(const Expr& part, const Axis& columns) {
  if (part->operands.size() != 2 || part->is_load() || uses(part->operands[1], columns.name))
    return part;
  const auto is = [&](double value) { return part->operands[0] == constant(part.type(), value); };
  const bool stays =
      ((part->is(Op::mul) || part->is(Op::div)) && is(0)) || (part->is(Op::sub) && is(-HUGE_VAL));
  return stays ? part->operands[0] : part;
}

/// f(mask[i, j], x)  ->  select(test(band), f(inside, x), c), if f(outside, x) is a constant c.
Expr with_band_as_test(const Graph& graph, const Expr& part) {
  if (part->is_load()) return part;
  for (size_t place = 0; place < part->operands.size(); ++place) {
    const Expr& read = part->operands[place];
    if (!is_plain_load(read) || !graph.tensor(read->source).data) continue;
    const std::optional<Band> band = as_band(*graph.tensor(read->source).data);
    if (!band) continue;
    const auto with = [&](const Expr& value) {
      ExprNode node = *part;
      node.operands[place] = value;
      return rebuild(std::move(node));
    };
    const Expr outside = with(band->outside);
    if (outside->kind == ExprNode::Kind::constant)
      return select(test(band->holds(read->indices)), with(band->inside), outside);
  }
  return part;
}

bool reads(const Expr& expr, TensorId tensor) {
  return std::ranges::any_of(loads_in(expr),
                             [&](const Expr& read) { return read->source == tensor; });
}

/// The values of `axis` on the edges of `live`.
Indices edges_of(const Predicate& live, const Axis& axis) {
  Indices edges;
  for (const Index& margin : live.non_negatives()) {
    const int64_t stride = margin.stride_of(axis.name).value_or(0);
    if (std::abs(stride) == 1) edges.push_back(axis.index() - (stride * margin));
  }
  return edges;
}

/// A softmax of a row with no live column is NaN, not zero.
bool leaves_no_row_empty(const Predicate& live, const Axis& axis) {
  Indices tries = edges_of(live, axis);
  tries.emplace_back(0);
  return std::ranges::any_of(tries, [&](const Index& value) {
    return (live.substitute({{axis.name, value}}) & Predicate::inside(value, axis.extent)).always();
  });
}

class MaskedSums {
 public:
  explicit MaskedSums(Graph graph)
      : graph_(std::move(graph)), nodes_(std::exchange(graph_.nodes, {})), facts_(graph_, nodes_) {}

  std::optional<Graph> run() && {
    bool skips = false;
    for (Node node : nodes_) {
      if (node.is_map()) state_masks(node);
      const auto product = find_contraction(graph_, node);
      if (product && add_without_zeros(node, *product)) {
        skips = true;
      } else {
        graph_.nodes.push_back(std::move(node));
      }
    }
    return skips ? std::optional(remove_dead_nodes(std::move(graph_))) : std::nullopt;
  }

 private:
  /// From a mask through a softmax is a few maps, and a residual stream must not be followed.
  static constexpr int64_t kLargestOperand = 64;

  void state_masks(Node& map) {
    const Expr stated =
        transform(map.body, [&](const Expr& part) { return with_band_as_test(graph_, part); });
    const Expr whole = expanded(stated);
    const bool is_masked = stated != map.body || whole != stated;
    map.body = stated;
    if (!is_masked || whole->tree_size > kLargestOperand) return;
    masked_[map.output] = {map.output, map.axes, whole, Map{}};
  }

  Expr expanded(const Expr& expr) const {
    return replace_loads(expr, [&](const Expr& read) {
      const auto map = masked_.find(read->source);
      if (map == masked_.end() || !is_plain_load(read)) return read;
      return substitute(map->second.body, assign(map->second.axes, read->indices));
    });
  }

  /// Where the operand may be other than zero.
  std::optional<Predicate> live_terms(const Expr& operand, const Axis& axis) const {
    const Expr whole = expanded(operand);
    for (const Expr& part : post_order(whole)) {
      const Predicate& live = part->guard;
      if (!live.uses(axis.name)) continue;
      Expr outside = where_not(live, whole);
      if (leaves_no_row_empty(live, axis))
        outside = transform(outside, [&](const Expr& own) { return through_softmax(own, axis); });
      if (outside == constant(whole.type(), 0.0)) return live;
    }
    return std::nullopt;
  }

  /// Appends the product without the terms that a mask makes zero, if it has any.
  bool add_without_zeros(Node node, const Contraction& product) {
    const Reduce& sum = *node.reduce();
    if (sum.axes.size() != 1 || !sum.domain.always() || node.body.type() != DType::f32)
      return false;
    const Axis axis = sum.axes[0];
    const Expr zero = constant(DType::f32, 0.0);
    for (const Expr& operand : {product.broadcast, product.panel}) {
      const auto live = is_plain_load(operand) ? live_terms(operand, axis) : std::nullopt;
      if (!live) continue;
      if (const Indices edges = edges_of(*live, axis); edges.size() == 2 && edges[0] == edges[1]) {
        const Predicate exists = Predicate::inside(edges[0], axis.extent);
        node.body = guarded(exists, substitute(node.body, {{axis.name, edges[0]}}), zero);
        node.kind = Map{};
        const Expr& other = operand == product.panel ? product.broadcast : product.panel;
        if (facts_.is_finite(other)) {
          graph_.nodes.push_back(node);
        } else {
          add_with_skipped_nans(graph_, node, other, axis, *live);
        }
        return true;
      }
      if (operand == product.broadcast && !is_constant(graph_, product.panel)) {
        node.body = guarded(*live, operand, zero) * product.panel;
        graph_.nodes.push_back(node);
        return true;
      }
    }
    return false;
  }

  Graph graph_;
  std::vector<Node> nodes_;  ///< As they were.
  ValueFacts facts_;
  std::map<TensorId, Node> masked_;  ///< Maps that follow from a stored mask, written out.
};

}  // namespace

std::optional<Graph> skip_masked_work(Graph graph) { return MaskedSums(std::move(graph)).run(); }

Graph without_unread_products(Graph graph) {
  const std::vector<std::vector<int>> consumers = consumers_of(graph);
  for (Node& node : graph.nodes) {
    const std::vector<int>& readers = consumers[node.output];
    if (readers.size() != 1 || graph.is_output(node.output) || !find_contraction(graph, node))
      continue;
    const Node& reader = graph.nodes[readers[0]];
    const auto position = invert_access(graph, reader, node.output, indices_of(node.axes));
    if (!position) continue;
    for (const Expr& part : post_order(reader.body)) {
      if (part->guard.always() || reads(where_not(part->guard, reader.body), node.output)) continue;
      Predicate& domain = std::get<Reduce>(node.kind).domain;
      domain = domain & part->guard.substitute(assign(reader.axes, *position));
    }
  }
  return graph;
}

}  // namespace sunward
