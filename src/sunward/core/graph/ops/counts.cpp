#include "sunward/core/graph/ops/counts.h"

#include <algorithm>
#include <cmath>

#include "sunward/core/graph/flow.h"
#include "sunward/core/graph/intervals.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/indexing.h"

namespace sunward::ops {
namespace {

/// Follows an integer back through the maps that only move it, or widen it.
Expr origin_of(const Graph& graph, Expr value) {
  for (;;) {
    if (value->kind == ExprNode::Kind::cast && value.type() == DType::i64 &&
        is_integer(value->operands[0].type())) {
      value = value->operands[0];
      continue;
    }
    if (!value->is_load() || !value->operands.empty() || !value->guard.always() ||
        !std::ranges::all_of(value->indices, &Index::is_constant))
      return value;
    const Tensor& tensor = graph.tensor(value->source);
    if (tensor.data)
      return constant(tensor.type, tensor.data->at(flatten(value->indices, tensor.shape).value()));
    const auto node = std::ranges::lower_bound(graph.nodes, value->source, {}, &Node::output);
    if (node == graph.nodes.end() || node->output != value->source || !node->is_map()) return value;
    const Expr body = substitute(node->body, assign(node->axes, value->indices));
    const bool widens = body->kind == ExprNode::Kind::cast && body.type() == DType::i64 &&
                        is_integer(body->operands[0].type());
    if (!widens && !body->operands.empty()) return value;
    value = body;
  }
}

/// A count that stands for a formula. Equal ranges let its readers share their kernels.
Size count_for(Builder& b, const Size& formula, int64_t most) {
  return b.remembered(fmt::format("formula {} to {}", formula.text(), most),
                      [&] { return measure(b, index_value(formula), 0, most); });
}

}  // namespace

bool is_from_data(const Builder& b, const Size& size) {
  return uses_counts(b.graph().symbols, {size});
}

bool is_checked_in_calls(const Builder& b, const Size& size) {
  if (size.is_constant()) return false;
  bool is_cut = false;
  size.for_each_atom([&](const Atom& atom) { is_cut |= atom.kind == Atom::Kind::minimum; });
  const auto count = [&](Control::Kind kind) {
    return std::ranges::count(b.graph().flow, kind, &Control::kind);
  };
  using enum Control::Kind;
  return is_cut || is_from_data(b, size) || count(branch) + count(loop) > count(end);
}

Size measure(Builder& b, const Expr& value, int64_t least, std::optional<int64_t> most) {
  if (most == least) return least;
  const TensorId source = full(b, {}, cast(value, DType::i64));
  Size count = b.count_symbol(least, most);
  b.control({.kind = Control::Kind::measure, .source = source, .count = count});
  return count;
}

Size measure(Builder& b, const Expr& value) {
  // A limit from a type or a loose clamp says nothing about the memory that is needed.
  constexpr double kMostTelling = 1 << 24;
  const Interval interval = interval_of(b.graph(), value);
  const auto least = static_cast<int64_t>(std::clamp(interval.low, 0.0, kMostTelling));
  if (interval.high > kMostTelling) return measure(b, value, least, std::nullopt);
  return measure(b, value, least, std::max(static_cast<int64_t>(interval.high), least + 1));
}

std::optional<Size> known_element(const Builder& b, TensorId x, int64_t offset) {
  const Expr origin = origin_of(b.graph(), b.at(x, unflatten(offset, b.shape(x))));
  if (origin->kind == ExprNode::Kind::constant) return origin->value.integer;
  if (origin->kind == ExprNode::Kind::index && !origin->reads_tables) return origin->indices[0];
  return std::nullopt;
}

Size element_as_size(Builder& b, TensorId x, int64_t offset) {
  if (const std::optional<Size> known = known_element(b, x, offset)) return *known;
  const Expr origin = origin_of(b.graph(), b.at(x, unflatten(offset, b.shape(x))));
  if (!origin->is_load()) return measure(b, origin);
  const Index place = flatten(origin->indices, b.shape(origin->source));
  return b.remembered(
      fmt::format("element {} of {} if {}", place.text(), origin->source, origin->guard.text()),
      [&] { return measure(b, origin); });
}

Size slice_bound(Builder& b, const Expr& place, const Size& extent, int64_t step) {
  const Expr zero = index_value(0);
  const Expr size = index_value(extent);
  const Expr given = cast(place, DType::i64);
  const Expr ahead = select(apply(Op::less, given, zero), given + size, given);
  const auto measured = [&](const Expr& value) {
    return measure(b, apply(Op::min, apply(Op::max, value, zero), size), 0, largest(extent));
  };
  if (step > 0) return measured(ahead);
  // Going backwards it may lie before the start, which only a place from the end can say.
  const Expr last = index_value(extent - 1);
  return -measured(last - apply(Op::max, apply(Op::min, ahead, last), index_value(-1))) - 1;
}

void require_equal(Builder& b, const Size& left, const Size& right) {
  if (left == right) return;
  b.remembered(fmt::format("equal {} {}", left.text(), right.text()), [&] {
    b.require(full(b, {}, test(Predicate::inside(left - right, 1))),
              fmt::format("the sizes {} differ", text_of(b, {left, right})));
    return left;
  });
}

TensorId with_shape(Builder& b, TensorId x, const Shape& shape) {
  const Shape from = expect_rank(b, "a change of sizes", x, shape.size());
  if (from == shape) return x;
  for (size_t dim = 0; dim < shape.size(); ++dim) require_equal(b, from[dim], shape[dim]);
  // The prover knows nothing of the requirement, so the guard must keep the load inside.
  return b.map(shape, [&](const Indices& at) {
    Predicate inside;
    for (size_t dim = 0; dim < at.size(); ++dim)
      inside = inside & Predicate::below(at[dim], from[dim]);
    return b.graph().at(x, at, inside);
  });
}

TensorId concat_in_turn(Builder& b, const std::vector<TensorId>& parts, size_t dim) {
  int64_t capacity = 0;
  for (const TensorId part : parts) capacity += largest(b.shape(part)[dim]);
  Shape starts{0};
  for (const TensorId part : parts)
    starts.push_back(count_for(b, starts.back() + b.shape(part)[dim], capacity));
  TensorId whole =
      full(b, replaced(b.shape(parts[0]), dim, starts.back()), constant(b.type(parts[0]), 0.0));
  for (size_t i = 0; i < parts.size(); ++i) {
    const auto position = [&](const Indices& at) {
      std::vector<Expr> place;
      for (const Index& index : replaced(at, dim, starts[i] + at[dim]))
        place.push_back(index_value(index));
      return place;
    };
    whole = scatter(b, whole, parts[i], std::nullopt, position, true);
  }
  return whole;
}

}  // namespace sunward::ops
