#include "sunward/analysis/bound/conditions.h"

#include <algorithm>
#include <cmath>

#include "sunward/core/graph/interpreter.h"
#include "sunward/core/graph/passes.h"
#include "sunward/error.h"

namespace sunward::bound {
namespace {

constexpr int kDeepestConstant = 32;
constexpr int64_t kLargestFormula = 1000;
constexpr size_t kMostPieces = 512;
constexpr int64_t kMostPointsToEvaluate = int64_t{1} << 24;
constexpr int64_t kLargestExactInteger = int64_t{1} << 24;  // In fp32.

/// Where `where` holds, a formula is `value`: a constant of its own type, or else an index.
struct Piece {
  Predicate where;
  Expr value;
};
/// They are disjoint, and cover all points.
using Pieces = std::vector<Piece>;

bool is_literal(const Expr& expr) { return expr->kind == ExprNode::Kind::constant; }

std::optional<Index> as_index(const Expr& value) {
  if (!is_literal(value)) return value->indices[0];
  const double real = cast(value, DType::f64)->value.real;
  if (real != std::floor(real) || std::abs(real) > kLargestExactInteger) return std::nullopt;
  return Index(static_cast<int64_t>(real));
}

Pieces either(const Predicate& condition, const Expr& if_true, const Expr& if_false) {
  Pieces pieces{{condition, if_true}};
  for (const Predicate& rest : complement(condition)) pieces.push_back({rest, if_false});
  return pieces;
}

Pieces truth_of(const Predicate& condition, bool wanted = true) {
  return either(condition, constant(DType::boolean, wanted ? 1.0 : 0.0),
                constant(DType::boolean, wanted ? 0.0 : 1.0));
}

Predicate same(const Index& a, const Index& b) {
  return Predicate::at_least(a, b) & Predicate::at_least(b, a);
}

/// The operation of `part` on whole numbers, if indices can express it.
std::optional<Pieces> on_indices(const ExprNode& part, const Index& a, const Index& b) {
  const auto number = [&](const Index& index) {
    return index.is_constant() ? cast(index_value(index), part.type) : index_value(index);
  };
  const auto by_sign = [&](const Index& if_positive, const Index& if_negative) {
    return either(Predicate::at_least(a, 0), number(if_positive), number(if_negative));
  };
  if (part.kind == ExprNode::Kind::cast) {
    if (part.type == DType::boolean) return truth_of(same(a, 0), false);
    const bool is_exact =
        bits_of(part.type) >= 32 && std::max(-a.range().min, a.range().max) <= kLargestExactInteger;
    return is_exact ? std::optional(Pieces{{{}, number(a)}}) : std::nullopt;
  }
  const bool divides = !is_float(part.type) && b.is_constant() && b.value() > 0;
  switch (part.op) {
    case Op::neg: return Pieces{{{}, number(-a)}};
    case Op::add: return Pieces{{{}, number(a + b)}};
    case Op::sub: return Pieces{{{}, number(a - b)}};
    case Op::mul: return Pieces{{{}, number(a * b)}};
    case Op::abs: return by_sign(a, -a);
    case Op::div: return divides ? std::optional(by_sign(a / b, -(-a / b))) : std::nullopt;
    case Op::rem: return divides ? std::optional(by_sign(a % b, -(-a % b))) : std::nullopt;
    case Op::min: return either(Predicate::below(a, b), number(a), number(b));
    case Op::max: return either(Predicate::below(a, b), number(b), number(a));
    case Op::equal: return truth_of(same(a, b));
    case Op::less: return truth_of(Predicate::below(a, b));
    case Op::less_equal: return truth_of(Predicate::at_least(b, a));
    default: return std::nullopt;
  }
}

std::optional<Pieces> on_values(ExprNode part, const Expr& a, const Expr& b) {
  if (is_literal(a) && is_literal(b)) {
    part.operands.front() = a;
    part.operands.back() = b;
    return Pieces{{{}, rebuild(std::move(part))}};
  }
  const auto left = as_index(a);
  const auto right = as_index(b);
  return left && right ? on_indices(part, *left, *right) : std::nullopt;
}

void add_within(const Predicate& where, const Pieces& more, Pieces& pieces) {
  for (const Piece& piece : more) {
    if (const Predicate both = where & piece.where; !both.never())
      pieces.push_back({both, piece.value});
  }
}

using KnownPieces = std::unordered_map<Expr, Pieces, ExprHash>;

std::optional<Pieces> pieces_of(const Expr& part, const KnownPieces& known) {
  if (part->is_load()) return std::nullopt;
  if (part->kind == ExprNode::Kind::test) return truth_of(part->guard);
  if (part->operands.empty()) return Pieces{{{}, part}};
  Pieces pieces;
  for (const Piece& first : known.at(part->operands[0])) {
    if (part->kind == ExprNode::Kind::select) {
      const Expr& chosen = part->operands[first.value->value.integer != 0 ? 1 : 2];
      add_within(first.where, known.at(chosen), pieces);
      continue;
    }
    Pieces seconds;
    add_within(first.where,
               part->operands.size() == 1 ? Pieces{first} : known.at(part->operands[1]), seconds);
    for (const Piece& second : seconds) {
      const auto values = on_values(*part, first.value, second.value);
      if (!values || pieces.size() > kMostPieces) return std::nullopt;
      add_within(second.where, *values, pieces);
    }
  }
  return pieces;
}

}  // namespace

Expr ConstantConditions::written_out(const Expr& expr, int depth) {
  return replace_loads(expr, [&](const Expr& read) {
    const Expr zero = constant(read.type(), 0.0);
    const std::optional<Array>& data = roles_->graph().tensor(read->source).data;
    if (!read->operands.empty()) return read;
    if (data && data->size() == 1)
      return guarded(read->guard, constant(read.type(), data->at(0)), zero);
    const Node* node = roles_->producer(read->source);
    if (node == nullptr || !node->is_map() || depth == kDeepestConstant) return read;
    if (!formulas_.contains(read->source))
      formulas_.emplace(read->source, written_out(node->body, depth + 1));
    const Expr& formula = formulas_.at(read->source);
    if (formula->tree_size > kLargestFormula) return read;
    return guarded(read->guard, substitute(formula, assign(node->axes, read->indices)), zero);
  });
}

Share ConstantConditions::share_of(const Expr& condition, Axes axes) {
  std::erase_if(axes, [&](const Axis& axis) { return !uses(condition, axis.name); });
  auto& known = shares_[condition];
  for (const auto& [own, share] : known) {
    if (own == axes) return share;
  }
  const int64_t points = product(extents_of(axes)).value();
  std::optional<int64_t> count = count_in_closed_form(condition, axes);
  if (!count && points <= kMostPointsToEvaluate) count = count_by_evaluating(condition, axes);
  // A model that is only counted may have zeros in the place of its stored masks.
  return known.emplace_back(axes, count > 0 ? Share{*count, points} : Share()).second;
}

std::optional<int64_t> ConstantConditions::count_in_closed_form(const Expr& condition,
                                                                const Axes& axes) const try {
  KnownPieces known;
  for (const Expr& part : post_order(condition)) {
    auto pieces = pieces_of(part, known);
    if (!pieces) return std::nullopt;
    known.emplace(part, *std::move(pieces));
  }
  int64_t count = 0;
  for (const auto& [where, value] : known.at(condition)) {
    if (value->value.integer != 0) count += counter_->count_where(axes, where);
  }
  return count;
} catch (const InputError&) {
  return std::nullopt;  // An index overflows, or the pieces tie together too many points.
}

int64_t ConstantConditions::count_by_evaluating(const Expr& condition, const Axes& axes) const try {
  Node node{.axes = axes, .body = condition};
  const auto count_true = [](const Array& values) {
    return values.size() - std::ranges::count(values.bytes(), std::byte{0});
  };
  const auto is_stored = [&](TensorId id) { return roles_->producer(id) == nullptr; };
  if (std::ranges::all_of(node.inputs(), is_stored)) {
    return count_true(
        evaluate_constant(roles_->graph(), node, DType::boolean, to_dims(extents_of(axes))));
  }
  Graph graph{.tensors = roles_->graph().tensors, .nodes = roles_->graph().nodes};
  node.output = graph.add_tensor({.type = DType::boolean, .shape = extents_of(axes)});
  graph.outputs = {node.output};
  graph.nodes.push_back(std::move(node));
  return count_true(interpret(remove_dead_nodes(std::move(graph)), {})[0]);
} catch (const InputError&) {
  return 0;  // Fixed counts, each from its own turn of a loop, can put an index out of range.
}

}  // namespace sunward::bound
