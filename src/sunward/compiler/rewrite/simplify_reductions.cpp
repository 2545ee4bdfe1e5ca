#include <algorithm>
#include <bit>
#include <utility>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/add_node.h"
#include "sunward/compiler/rewrite/passes.h"

namespace sunward {
namespace {

/// Longer sums go in two levels, which also gives threads something to share.
constexpr int64_t kLongestSum = 16384;
constexpr int64_t kPartialSum = 2048;

/// argmax(x)  ->  min(r where x[r] is max(x) or NaN), or 0 without any r
Node find_position_by_value(Graph& graph, Node node) {
  auto& reduce = std::get<Reduce>(node.kind);
  Node extreme = node;
  std::get<Reduce>(extreme.kind).reducer =
      reduce.reducer == Reducer::argmax ? Reducer::max : Reducer::min;
  const Expr best = add_helper(graph, extreme);
  const Expr is_nan = apply(Op::bit_not, apply(Op::equal, node.body, node.body));
  const Axis& axis = reduce.axes.at(0);
  // Positions as wide as the values share their vectors, and f32 holds them exactly.
  const bool is_narrow = node.body.type() == DType::f32 && largest(axis.extent) < (1 << 24);
  const auto position = [&](const Index& index) {
    return is_narrow ? cast(index_value(index), DType::f32) : index_value(index);
  };
  node.body = select(apply(Op::bit_or, apply(Op::equal, node.body, best), is_nan),
                     position(axis.index()), position(axis.extent));
  reduce.reducer = Reducer::min;
  const bool can_be_empty = !reduce.domain.always() || axis.extent.range().min == 0;
  if (!is_narrow && !can_be_empty) return node;
  const Expr first = add_helper(graph, node);
  const Expr found = can_be_empty
                         ? select(apply(Op::less, first, position(axis.extent)), first, position(0))
                         : first;
  return {node.output, node.axes, cast(found, DType::i64), Map{}, node.layers};
}

/// A piece of `extent` near `wanted`, which divides it if one does.
int64_t piece_of(int64_t extent, int64_t wanted) {
  for (int64_t piece = wanted; piece > wanted / 4; --piece) {
    if (extent % piece == 0) return piece;
  }
  return wanted;
}

/// sum(r) x[r]  ->  sum(p) sum(q) x[piece * p + q]
Node reduce_in_two_levels(Graph& graph, Node node, int64_t terms = kPartialSum) {
  const Axes reduced = node.reduce()->axes;
  size_t cut = reduced.size() - 1;
  int64_t inner = 1;
  while (inner * largest(reduced[cut].extent) <= terms) inner *= largest(reduced[cut--].extent);
  const Size& extent = reduced[cut].extent;
  const int64_t piece = piece_of(largest(extent), terms / inner);
  Axes outer(reduced.begin(), reduced.begin() + static_cast<int64_t>(cut));
  outer.push_back({reduced[cut].name + "p", ceil_quotient(extent, piece)});
  const Axis within{reduced[cut].name + "q", piece};
  const Index position = (outer.back().index() * piece) + within.index();

  Node partial = substitute(node, {{reduced[cut].name, position}});
  auto& reduce = std::get<Reduce>(partial.kind);
  reduce.axes.erase(reduce.axes.begin(), reduce.axes.begin() + static_cast<int64_t>(cut));
  reduce.axes[0] = within;
  reduce.domain = reduce.domain & Predicate::below(position, extent);
  partial.axes.insert(partial.axes.end(), outer.begin(), outer.end());
  node.body = add_helper(graph, partial);
  node.kind = Reduce{reduce.reducer, outer, {}};
  return node;
}

/// A term x - m, or its square, with m the same all through the sum.
struct Deviation {
  Expr value;
  Expr mean;
  bool is_squared = false;
};

std::optional<Deviation> as_deviation(const Graph& graph, const Node& sum) {
  const bool is_squared = sum.body->is(Op::mul) && sum.body->operands[0] == sum.body->operands[1];
  Expr gap = is_squared ? sum.body->operands[0] : sum.body;
  if (is_plain_load(gap)) {
    const auto map = std::ranges::find(graph.nodes, gap->source, &Node::output);
    if (map == graph.nodes.end() || !map->is_map()) return {};
    gap = substitute(map->body, assign(map->axes, gap->indices));
  }
  if (!gap->is(Op::sub) || !used_by(sum.reduce()->axes, gap->operands[1]).empty()) return {};
  return Deviation{gap->operands[0], gap->operands[1], is_squared};
}

/// The node that sums `term` over the same points as `partial`, or the end of the graph's nodes.
std::vector<Node>::iterator find_partial_sum(Graph& graph, const Node& partial, const Expr& term) {
  return std::ranges::find_if(graph.nodes, [&](const Node& node) {
    const Reduce* reduce = node.reduce();
    return reduce != nullptr && reduce->reducer == Reducer::sum && reduce->domain.always() &&
           node.body == term && node.axes == partial.axes && reduce->axes == partial.reduce()->axes;
  });
}

/// With a near the mean of these n terms, and d the sum of x - a:
///
///     sum(q) (x - m)    ->  d + n * (a - m)
///     sum(q) (x - m)^2  ->  sum(q) (x - a)^2 + (a - m) * (2 * d + n * (a - m))
///
/// The graph's last node is such a partial sum, which `total` adds up. If an earlier one has the
/// sums of x, it moves behind that, so that it needs no pass through memory of its own.
void centre_on_partial_means(Graph& graph, Node& total) {
  Node partial = graph.nodes.back();
  const auto deviation = as_deviation(graph, partial);
  if (!deviation || !partial.reduce()->domain.always() ||
      depends_on_sizes(extents_of(partial.reduce()->axes)))
    return;
  const auto& [x, mean, is_squared] = *deviation;
  const auto sums = find_partial_sum(graph, partial, x);
  if (sums == graph.nodes.end()) return;
  const auto at = [&](const Node& node) { return graph.at(node.output, indices_of(partial.axes)); };
  const Expr count = constant(x.type(), static_cast<double>(point_count(partial.reduce()->axes)));
  const Expr own = at(*sums) * (constant(x.type(), 1.0) / count);
  const Expr gap = own - mean;
  if (is_squared) {
    // A refined mean has left the sums d.
    const auto rests = find_partial_sum(graph, partial, x - own);
    if (rests == graph.nodes.end()) return;
    const Expr squares = total.body + (gap * (at(*rests) + at(*rests) + (count * gap)));
    total.body = apply(Op::max, squares, constant(x.type(), 0.0));  // It may round below zero.
    partial.body = (x - own) * (x - own);
  } else {
    total.body = total.body + (count * gap);
    partial.body = x - own;
  }
  graph.nodes.insert(sums + 1, partial);
  graph.nodes.pop_back();
}

void add_simplified(Graph& graph, Node node) {
  const Reduce* reduce = node.reduce();
  const int64_t terms = reduce != nullptr ? point_count(reduce->axes) : 0;
  const DType type = graph.tensor(node.output).type;
  if (reduce == nullptr) {
    graph.nodes.push_back(std::move(node));
  } else if (terms <= 1) {
    const bool position = finds_position(reduce->reducer);
    const Expr nothing =
        position ? index_value(0) : constant(type, identity_of(reduce->reducer, type));
    node.body = position || terms == 0 ? nothing : guarded(reduce->domain, node.body, nothing);
    node.kind = Map{};
    graph.nodes.push_back(std::move(node));
  } else if (finds_position(reduce->reducer)) {
    add_simplified(graph, find_position_by_value(graph, std::move(node)));
  } else if (reduce->reducer == Reducer::sum && terms > kLongestSum &&
             (type == DType::f32 || type == DType::f64) && !find_contraction(graph, node) &&
             node.tables().empty()) {
    Node total = reduce_in_two_levels(graph, std::move(node));
    centre_on_partial_means(graph, total);
    add_simplified(graph, std::move(total));
  } else {
    graph.nodes.push_back(std::move(node));
  }
}

/// How many terms each part of a product should have, so that every multiprocessor gets a tile.
std::optional<int64_t> depth_of_parts(const Node& node, int64_t units) {
  constexpr int64_t kTile = int64_t{64} * 64;
  constexpr int64_t kShallowest = 256;
  // A thread adds its terms up one by one, so depth alone costs precision.
  constexpr int64_t kDeepest = 32768;
  const int64_t terms = point_count(node.reduce()->axes);
  const int64_t idle = units * kTile / std::max<int64_t>(point_count(node.axes), kTile);
  const int64_t parts = std::max(std::min(idle, terms / kShallowest), terms / kDeepest);
  if (parts < 2 || depends_on_sizes(extents_of(node.reduce()->axes))) return std::nullopt;
  return std::bit_floor(static_cast<uint64_t>(terms / parts));
}

/// Leaves the graph as it was if the parts would not be a product themselves.
Node split_product(Graph& graph, const Node& node, int64_t depth) {
  Node wide = node;
  wide.body = widened(node.body->operands[0]) * widened(node.body->operands[1]);
  Node total = reduce_in_two_levels(graph, wide, depth);
  if (!find_contraction(graph, graph.nodes.back())) {
    graph.nodes.pop_back();
    return node;
  }
  if (wide.body.type() == node.body.type()) return total;
  const Expr sum = add_helper(graph, total);
  return {node.output, node.axes, cast(sum, node.body.type()), Map{}, node.layers};
}

Node split_if_idle(Graph& graph, const Node& node, int64_t units) {
  if (node.reduce() == nullptr || !node.tables().empty()) return node;
  if (const auto product = find_contraction(graph, node)) {
    // With so few rows, each output gets threads of its own anyway.
    const bool is_thin =
        point_count(node.axes) <= 2 * largest(node.axes[product->column_dim].extent);
    const auto depth = depth_of_parts(node, units);
    return depth && !is_thin ? split_product(graph, node, *depth) : node;
  }
  const bool is_long = point_count(node.reduce()->axes) > kLongestSum;
  const bool splits =
      is_long && point_count(node.axes) < 8 * units && !is_short_float(node.body.type());
  return splits ? reduce_in_two_levels(graph, node) : node;
}

}  // namespace

Graph split_reductions(Graph graph, int64_t units) {
  for (const Node& node : std::exchange(graph.nodes, {})) {
    Node last = split_if_idle(graph, node, units);
    graph.nodes.push_back(std::move(last));
  }
  return graph;
}

Graph simplify_reductions(Graph graph) {
  for (Node& node : std::exchange(graph.nodes, {})) add_simplified(graph, std::move(node));
  return graph;
}

}  // namespace sunward
