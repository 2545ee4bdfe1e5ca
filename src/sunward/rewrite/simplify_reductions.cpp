#include <algorithm>
#include <utility>

#include "sunward/rewrite/access.h"
#include "sunward/rewrite/passes.h"

namespace sunward {
namespace {

/// Longer sums go in two levels, which also gives threads something to share.
constexpr int64_t kLongestSum = 16384;
constexpr int64_t kPartialSum = 2048;

/// Appends `node` to the graph with a new output, and reads that at the node's own axes.
Expr add_helper(Graph& graph, Node node, DType type) {
  node.output = graph.add_tensor({"", type, extents_of(node.axes)});
  graph.nodes.push_back(node);
  return graph.at(node.output, indices_of(node.axes));
}

/// argmax(x)  ->  min(r where x[r] is max(x) or NaN)
Node find_position_by_value(Graph& graph, Node node) {
  auto& reduce = std::get<Reduce>(node.kind);
  Node extreme = node;
  std::get<Reduce>(extreme.kind).reducer =
      reduce.reducer == Reducer::argmax ? Reducer::max : Reducer::min;
  const Expr best = add_helper(graph, extreme, node.body.type());
  const Expr is_nan = apply(Op::bit_not, apply(Op::equal, node.body, node.body));
  const Axis& axis = reduce.axes.at(0);
  node.body = select(apply(Op::bit_or, apply(Op::equal, node.body, best), is_nan),
                     index_value(axis.index()), index_value(axis.extent));
  reduce.reducer = Reducer::min;
  return node;
}

/// A piece of `extent` near `wanted`, which divides it if one does.
int64_t piece_of(int64_t extent, int64_t wanted) {
  for (int64_t piece = wanted; piece > wanted / 4; --piece) {
    if (extent % piece == 0) return piece;
  }
  return wanted;
}

/// sum(r) x[r]  ->  sum(p) sum(q) x[piece * p + q]
Node sum_in_two_levels(Graph& graph, Node node) {
  const Axes reduced = node.reduce()->axes;
  size_t cut = reduced.size() - 1;
  int64_t inner = 1;
  while (inner * largest(reduced[cut].extent) <= kPartialSum)
    inner *= largest(reduced[cut--].extent);
  const Size& extent = reduced[cut].extent;
  const int64_t piece = piece_of(largest(extent), kPartialSum / inner);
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
  node.body = add_helper(graph, partial, node.body.type());
  node.kind = Reduce{Reducer::sum, outer, {}};
  return node;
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
             (type == DType::f32 || type == DType::f64) && !find_contraction(graph, node)) {
    add_simplified(graph, sum_in_two_levels(graph, std::move(node)));
  } else {
    graph.nodes.push_back(std::move(node));
  }
}

}  // namespace

Graph simplify_reductions(Graph graph) {
  for (Node& node : std::exchange(graph.nodes, {})) add_simplified(graph, std::move(node));
  return graph;
}

}  // namespace sunward
