#include <algorithm>
#include <utility>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/add_node.h"
#include "sunward/compiler/rewrite/passes.h"
#include "sunward/compiler/rewrite/value_facts.h"
#include "sunward/core/graph/passes.h"

namespace sunward {
namespace {

/// A plain sum takes this many times as long for a term as a register tile does.
constexpr int64_t kCostOfPlainTerm = 2;
/// Bounds the work on one sum, which splitting multiplies.
constexpr int kMostSteps = 2000;

bool is_fixed_sum(const Node& node) {
  const Reduce* reduce = node.reduce();
  return reduce != nullptr && reduce->reducer == Reducer::sum && node.body.type() == DType::f32 &&
         !depends_on_sizes(extents_of(reduce->axes));
}

Axes joined(Axes a, const Axes& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// An axis that some index divides by a constant, and that constant.
std::optional<std::pair<Axis, int64_t>> find_period(const Expr& expr, const Axes& axes) {
  std::optional<std::pair<Axis, int64_t>> found;
  for (const Index& index : indices_in(expr)) {
    index.for_each_atom([&](const Atom& atom) {
      if (atom.kind != Atom::Kind::remainder && atom.kind != Atom::Kind::quotient) return;
      for (const Axis& axis : axes) {
        if (atom.right.is_constant() && atom.left.stride_of(axis.name) == 1)
          found = {axis, atom.right.value()};
      }
    });
  }
  return found;
}

/// Which tensors a sum may take apart: those that only one node reads, back to a product.
struct Producers {
  explicit Producers(const Graph& graph) {
    const auto consumers = consumers_of(graph);
    for (const Node& node : graph.nodes) {
      if (consumers[node.output].size() != 1 || graph.is_output(node.output)) continue;
      if ((node.is_map() && lead_to_product(node.body)) ||
          (is_fixed_sum(node) && find_contraction(graph, node))) {
        nodes.emplace(node.output, node);
      }
    }
  }

  bool lead_to_product(const Expr& expr) const {
    return std::ranges::any_of(loads_in(expr),
                               [&](const Expr& read) { return nodes.contains(read->source); });
  }

  std::map<TensorId, Node> nodes;
};

/// Takes one sum inwards, through what is linear. It appends to the graph as it goes.
class SumMover {
 public:
  SumMover(Graph& graph, const Producers& producers, const ValueFacts& facts, const Node& sum)
      : graph_(graph), producers_(producers), facts_(facts), sum_(sum), layers_(sum.layers) {}

  /// The map that replaces the sum, if that saves half the work of the products.
  std::optional<Node> run() {
    const std::optional<Expr> value = sum_of(sum_.body, sum_.reduce()->axes);
    int64_t before = 0;
    for (const TensorId id : moved_) before += point_count(producers_.nodes.at(id).all_axes());
    if (!value || before == 0 || 2 * cost_ > before) return std::nullopt;
    return Node{sum_.output, sum_.axes, *value, Map{}, layers_};
  }

 private:
  std::optional<Expr> sum_of(const Expr& term, const Axes& over) {
    if (++steps_ > kMostSteps) return std::nullopt;
    const Axes moving = used_by(over, term);
    if (moving.size() < over.size()) {
      const int64_t copies = point_count(over) / point_count(moving);
      const auto once = sum_of(term, moving);
      if (!once) return std::nullopt;
      return copies == 1 ? *once : *once * constant(DType::f32, static_cast<double>(copies));
    }
    if (!producers_.lead_to_product(term)) return add_sum(term, sum_.axes, over, {});
    if (const auto period = find_period(term, over)) return by_phase(term, over, *period);
    return term->is_load() ? through_load(term, over) : through_operation(term, over);
  }

  std::optional<Expr> through_operation(const Expr& term, const Axes& over) {
    // An infinite factor would make NaN of terms of both signs, and not of their sum.
    const auto is_fixed = [&](size_t operand) {
      const Expr& own = term->operands[operand];
      return used_by(over, own).empty() && !producers_.lead_to_product(own) &&
             facts_.is_finite(own);
    };
    std::vector<size_t> summed;
    if (term->is(Op::add) || term->is(Op::sub)) {
      summed = {0, 1};
    } else if (term->is(Op::neg) || ((term->is(Op::mul) || term->is(Op::div)) && is_fixed(1))) {
      summed = {0};
    } else if (term->is(Op::mul) && is_fixed(0)) {
      summed = {1};
    } else if (term->kind == ExprNode::Kind::select && is_fixed(0)) {
      summed = {1, 2};
    } else {
      return std::nullopt;
    }
    ExprNode result = *term;
    for (const size_t operand : summed) {
      const std::optional<Expr> part = sum_of(term->operands[operand], over);
      if (!part) return std::nullopt;
      result.operands[operand] = *part;
    }
    return rebuild(std::move(result));
  }

  /// sum(r) f(r)  ->  sum(q) f(2 * q) + sum(q) f(2 * q + 1), which tells a transposed
  /// convolution's phases apart.
  std::optional<Expr> by_phase(const Expr& term, const Axes& over,
                               const std::pair<Axis, int64_t>& period) {
    const auto& [axis, length] = period;
    if (axis.extent == 1) return std::nullopt;
    std::optional<Expr> total;
    for (int64_t phase = 0; phase < std::min(length, axis.extent.value()); ++phase) {
      Axes own = over;
      Axis& fewer = *std::ranges::find(own, axis);
      fewer.extent = ceil_quotient(axis.extent - phase, length);
      const auto part =
          sum_of(substitute(term, {{axis.name, (fewer.index() * length) + phase}}), own);
      if (!part) return std::nullopt;
      total = total ? *total + *part : *part;
    }
    return total;
  }

  std::optional<Expr> through_load(const Expr& read, const Axes& over) {
    if (!read->operands.empty() || !used_by(over, test(read->guard)).empty()) return std::nullopt;
    const Node& producer = producers_.nodes.at(read->source);
    std::vector<LayerId> layers;
    std::ranges::set_union(layers_, producer.layers, std::back_inserter(layers));
    layers_ = std::move(layers);
    if (!producer.is_map()) return through_product(producer, read, over);
    if (!read->guard.always()) return std::nullopt;
    return sum_of(substitute(producer.body, assign(producer.axes, read->indices)), over);
  }

  /// sum(r) sum(k) a[r, k] * b[k]  ->  sum(k) (sum(r) a[r, k]) * b[k], and the same for b.
  std::optional<Expr> through_product(const Node& product, const Expr& read, const Axes& over) {
    // Dimensions that the sum does not touch keep their own axes.
    Axes kept;
    Indices position;
    Substitution values;
    for (size_t dim = 0; dim < product.axes.size(); ++dim) {
      const Expr index = index_value(read->indices[dim]);
      if (used_by(over, index).empty()) {
        kept.push_back({"kept" + std::to_string(dim), product.axes[dim].extent});
        position.push_back(read->indices[dim]);
        values[product.axes[dim].name] = kept.back().index();
        continue;
      }
      values[product.axes[dim].name] = read->indices[dim];
      for (const Axis& axis : used_by(sum_.axes, index)) {
        if (!read->guard.always() || std::ranges::count(kept, axis) > 0) return std::nullopt;
        kept.push_back(axis);
        position.push_back(axis.index());
      }
    }
    Axes depth;
    for (const Axis& axis : product.reduce()->axes) {
      depth.push_back({"depth" + std::to_string(depth.size()), axis.extent});
      values[axis.name] = depth.back().index();
    }
    const Contraction factors = find_contraction(graph_, product).value();
    const Predicate domain = product.reduce()->domain.substitute(values);
    const Expr a = substitute(factors.broadcast, values);
    const Expr b = substitute(factors.panel, values);
    if (!used_by(used_by(over, a, domain), b).empty()) return std::nullopt;
    const Axes outer = joined(kept, depth);
    if (!domain.always() && !facts_.is_finite(b)) return std::nullopt;
    const Axes over_a = used_by(over, a, domain);
    const Axes over_b = used_by(over, b);
    Expr summed_a = add_sum(a, outer, over_a, domain);
    Expr summed_b = add_sum(b, outer, over_b, {});
    if (!facts_.is_finite(a)) summed_a = spoilt_if_cancelling(summed_a, b, outer, over_b);
    if (!facts_.is_finite(b)) summed_b = spoilt_if_cancelling(summed_b, a, outer, over_a);
    const Expr body = summed_a * summed_b;
    moved_.insert(product.output);
    cost_ += point_count(outer);
    const Node sum{0, kept, body, Reduce{Reducer::sum, depth, {}}, layers_};
    return graph_.at(add_node(graph_, sum), position, read->guard);
  }

  /// `factor`, but NaN if it is infinite and the values of `other` are not all of one sign, as the
  /// sum of their products is.
  Expr spoilt_if_cancelling(const Expr& factor, const Expr& other, const Axes& outer,
                            const Axes& over) {
    if (over.empty()) return factor;
    const Expr zero = constant(DType::f32, 0.0);
    const Expr least = add_sum(other, outer, over, {}, Reducer::min);
    const Expr most = add_sum(other, outer, over, {}, Reducer::max);
    const Expr has_one_sign =
        apply(Op::bit_or, apply(Op::less, zero, least), apply(Op::less, most, zero));
    return select(has_one_sign, factor, factor + apply(Op::sub, factor, factor));
  }

  /// The sum, or another reduction, over `over` where `domain` holds, as a formula of `outer`.
  Expr add_sum(const Expr& term, const Axes& outer, const Axes& over, const Predicate& domain,
               Reducer reducer = Reducer::sum) {
    if (over.empty()) return guarded(domain, term, Expr());
    const Axes axes = used_by(outer, term, domain);
    if (!is_constant(graph_, term)) cost_ += kCostOfPlainTerm * point_count(joined(axes, over));
    const Node sum{0, axes, term, Reduce{reducer, over, domain}, layers_};
    return graph_.at(add_node(graph_, sum), indices_of(axes));
  }

  Graph& graph_;
  const Producers& producers_;
  const ValueFacts& facts_;
  const Node& sum_;
  std::vector<LayerId> layers_;
  std::set<TensorId> moved_;  ///< The products that are no longer needed.
  int64_t cost_ = 0;
  int steps_ = 0;
};

}  // namespace

std::optional<Graph> move_sums(Graph graph) {
  const Producers producers(graph);
  bool has_moved = false;
  const std::vector<Node> nodes = std::exchange(graph.nodes, {});
  const ValueFacts facts(graph, nodes);
  for (const Node& node : nodes) {
    std::optional<Node> moved;
    if (is_fixed_sum(node) && node.reduce()->domain.always() &&
        point_count(node.reduce()->axes) > 1 && producers.lead_to_product(node.body)) {
      moved = SumMover(graph, producers, facts, node).run();
    }
    has_moved |= moved.has_value();
    graph.nodes.push_back(moved.value_or(node));
  }
  return has_moved ? std::optional(remove_dead_nodes(std::move(graph))) : std::nullopt;
}

}  // namespace sunward
