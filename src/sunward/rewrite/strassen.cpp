#include <algorithm>
#include <array>
#include <utility>

#include "sunward/rewrite/access.h"
#include "sunward/rewrite/add_node.h"
#include "sunward/rewrite/passes.h"

namespace sunward {
namespace {

/// The signs with which the quarters 11, 12, 21 and 22 of a matrix enter a sum.
using Signs = std::array<int, 4>;

/// One of the seven products: its two factors, and the quarters of the result that it goes into.
struct HalfProduct {
  Signs left;
  Signs right;
  Signs result;
};

constexpr std::array<HalfProduct, 7> kProducts{{
    {{1, 0, 0, 1}, {1, 0, 0, 1}, {1, 0, 0, 1}},
    {{0, 0, 1, 1}, {1, 0, 0, 0}, {0, 0, 1, -1}},
    {{1, 0, 0, 0}, {0, 1, 0, -1}, {0, 1, 0, 1}},
    {{0, 0, 0, 1}, {-1, 0, 1, 0}, {1, 0, 1, 0}},
    {{1, 1, 0, 0}, {0, 0, 0, 1}, {-1, 1, 0, 0}},
    {{-1, 0, 1, 0}, {1, 1, 0, 0}, {0, 0, 0, 1}},
    {{0, 1, 0, -1}, {0, 0, 1, 1}, {1, 0, 0, 0}},
}};

void add_signed(std::optional<Expr>& sum, int sign, const Expr& term) {
  if (sign > 0) sum = sum ? *sum + term : term;
  if (sign < 0) sum = sum ? *sum - term : -term;
}

Axis half_of(const Axis& axis) { return {axis.name, axis.extent / 2}; }

Expr sum_of_quarters(const Expr& matrix, const Axis& rows, const Axis& columns,
                     const Signs& signs) {
  const auto in_half = [](const Axis& axis, int64_t which) {
    return half_of(axis).index() + (which * half_of(axis).extent);
  };
  std::optional<Expr> sum;
  for (int64_t quarter = 0; quarter < 4; ++quarter) {
    add_signed(sum, signs.at(quarter),
               substitute(matrix, {{rows.name, in_half(rows, quarter / 2)},
                                   {columns.name, in_half(columns, quarter % 2)}}));
  }
  return sum.value();
}

bool suits_strassen(const Graph& graph, const Node& node, int64_t smallest) {
  const auto product = find_contraction(graph, node);
  if (!product || node.body.type() != DType::f32 || node.axes.size() != 2 ||
      node.reduce()->axes.size() != 1 || !node.reduce()->domain.always()) {
    return false;
  }
  const auto is_large = [&](const Axis& axis) {
    return axis.extent.is_constant() && axis.extent.value() >= smallest && axis.extent % 2 == 0;
  };
  return std::ranges::all_of(node.all_axes(), is_large) && !is_constant(graph, product->panel) &&
         product->column_dim == 1 && !uses(product->broadcast, node.axes[1].name) &&
         !uses(product->panel, node.axes[0].name);
}

Node in_seven_products(Graph& graph, const Node& node) {
  const Contraction factors = find_contraction(graph, node).value();
  const Axis& depth = node.reduce()->axes[0];
  const Axes halves{half_of(node.axes[0]), half_of(node.axes[1])};
  const Shape half = extents_of(halves);
  const Indices at = indices_of(node.axes);
  std::array<std::optional<Expr>, 4> quarters;
  for (const auto& [left, right, result] : kProducts) {
    const Expr body = sum_of_quarters(factors.broadcast, node.axes[0], depth, left) *
                      sum_of_quarters(factors.panel, depth, node.axes[1], right);
    const TensorId id =
        add_node(graph, {0, halves, body, Reduce{Reducer::sum, {half_of(depth)}}, node.layers});
    for (int64_t quarter = 0; quarter < 4; ++quarter) {
      const Indices within{at[0] - (quarter / 2 * half[0]), at[1] - (quarter % 2 * half[1])};
      const Predicate inside =
          Predicate::inside(within[0], half[0]) & Predicate::inside(within[1], half[1]);
      add_signed(quarters.at(quarter), result.at(quarter), graph.at(id, within, inside));
    }
  }
  const auto by_half = [&](size_t dim, const Expr& first, const Expr& second) {
    return select(test(Predicate::below(at[dim], half[dim])), first, second);
  };
  const Expr whole =
      by_half(0, by_half(1, *quarters[0], *quarters[1]), by_half(1, *quarters[2], *quarters[3]));
  return {node.output, node.axes, whole, Map{}, node.layers};
}

}  // namespace

std::optional<Graph> use_strassen(Graph graph, int64_t smallest) {
  bool has_changed = false;
  for (const Node& node : std::exchange(graph.nodes, {})) {
    const bool suits = suits_strassen(graph, node, smallest);
    Node last = suits ? in_seven_products(graph, node) : node;
    graph.nodes.push_back(std::move(last));
    has_changed |= suits;
  }
  return has_changed ? std::optional(std::move(graph)) : std::nullopt;
}

}  // namespace sunward
