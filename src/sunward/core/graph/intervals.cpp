#include "sunward/core/graph/intervals.h"

#include <algorithm>
#include <map>

namespace sunward {
namespace {

Interval hull(const Interval& a, const Interval& b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high)};
}

Interval interval_of(const Range& range) {
  return {static_cast<double>(range.min), static_cast<double>(range.max)};
}

Interval interval_product(const Interval& a, const Interval& b) {
  const auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [low, high] = std::minmax(
      {times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  return {low, high};
}

Interval applied(Op op, const Interval& a, const Interval& b) {
  switch (op) {
    case Op::neg: return {-a.high, -a.low};
    case Op::abs: return {0, std::max(-a.low, a.high)};
    case Op::floor:
    case Op::ceil:
    case Op::round: return {std::floor(a.low), std::ceil(a.high)};
    case Op::add: return {a.low + b.low, a.high + b.high};
    case Op::sub: return {a.low - b.high, a.high - b.low};
    case Op::mul: return interval_product(a, b);
    case Op::div: return b.low > 0 ? interval_product(a, {1 / b.high, 1 / b.low}) : Interval();
    case Op::min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Op::max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    default: return {};
  }
}

class IntervalFinder {
 public:
  explicit IntervalFinder(const Graph& graph) : graph_(graph) {}

  Interval of(const Expr& value, int depth) {
    if (value.type() == DType::boolean) return {0, 1};
    const Interval found = of_number(value, depth);
    if (std::isnan(found.low) || std::isnan(found.high)) return {};
    return is_float(value.type()) ? found : Interval{std::trunc(found.low), std::trunc(found.high)};
  }

 private:
  /// Sizes come from a few operators after a mask or a clamp. The network before says nothing.
  static constexpr int kDeepest = 24;

  Interval of_number(const Expr& value, int depth) {
    const std::vector<Expr>& operands = value->operands;
    switch (value->kind) {
      case ExprNode::Kind::constant: {
        const double real = convert(value->value, value.type(), DType::f64).real;
        return {real, real};
      }
      case ExprNode::Kind::index: return interval_of(value->indices[0].range());
      case ExprNode::Kind::load: {
        const Interval loaded = of_tensor(value->source, depth + 1);
        return value->guard.always() ? loaded : hull(loaded, {0, 0});
      }
      case ExprNode::Kind::cast: return of(operands[0], depth);
      case ExprNode::Kind::select: return hull(of(operands[1], depth), of(operands[2], depth));
      default: break;
    }
    const Interval first = of(operands[0], depth);
    return applied(value->op, first, operands.size() > 1 ? of(operands[1], depth) : first);
  }

  Interval of_tensor(TensorId id, int depth) {
    if (!known_.contains(id)) known_[id] = depth > kDeepest ? Interval() : of_new_tensor(id, depth);
    return known_[id];
  }

  Interval of_new_tensor(TensorId id, int depth) {
    const Tensor& tensor = graph_.tensor(id);
    if (tensor.values) return interval_of(tensor.values->range);
    if (tensor.data) return of_data(*tensor.data);
    const auto node = std::ranges::lower_bound(graph_.nodes, id, {}, &Node::output);
    if (node == graph_.nodes.end() || node->output != id) return {};
    if (const Reduce* reduce = node->reduce())
      return reduced(reduce->reducer, of(node->body, depth), product(extents_of(reduce->axes)));
    if (const auto* scan = std::get_if<Scan>(&node->kind))
      return reduced(scan->reducer, of(node->body, depth), node->axes[scan->dim].extent);
    if (const auto* sort = std::get_if<Sort>(&node->kind))
      return reduced(Reducer::argmax, {}, node->axes[sort->dim].extent);
    return node->is_map() ? of(node->body, depth) : Interval();
  }

  static Interval of_data(const Array& data) {
    constexpr int64_t kMostRead = 1 << 16;
    if (data.size() == 0 || data.size() > kMostRead) return {};
    Interval all{INFINITY, -INFINITY};
    for (int64_t i = 0; i < data.size(); ++i) all = hull(all, {data.real_at(i), data.real_at(i)});
    return all;
  }

  static Interval reduced(Reducer reducer, const Interval& term, const Size& terms) {
    const Interval count{0, static_cast<double>(largest(terms))};
    if (finds_position(reducer)) return count;
    if (reducer == Reducer::sum) return interval_product(term, count);
    return reducer == Reducer::product ? Interval() : term;
  }

  const Graph& graph_;
  std::map<TensorId, Interval> known_;
};

}  // namespace

Interval interval_of(const Graph& graph, const Expr& value) {
  return IntervalFinder(graph).of(value, 0);
}

}  // namespace sunward
