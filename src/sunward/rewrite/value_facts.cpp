#include "sunward/rewrite/value_facts.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "sunward/rewrite/access.h"

namespace sunward {
namespace {

bool all_are_finite(const Array& values) {
  if (values.type() == DType::f32) {
    const std::span floats(reinterpret_cast<const float*>(values.data()), values.size());
    return std::ranges::all_of(floats, [](float value) { return std::isfinite(value); });
  }
  for (int64_t i = 0; is_float(values.type()) && i < values.size(); ++i) {
    if (!std::isfinite(values.real_at(i))) return false;
  }
  return true;
}

bool is_made_finite(const Expr& value) {
  return value->kind == ExprNode::Kind::select && value == finite_or_zero(value->operands[1]);
}

}  // namespace

Expr is_finite(const Expr& value) {
  return apply(Op::less, apply(Op::abs, value), constant(value.type(), HUGE_VAL));
}

Expr finite_or_zero(const Expr& value) {
  return select(is_finite(value), value, constant(value.type(), 0.0));
}

ValueFacts::ValueFacts(const Graph& graph, const std::vector<Node>& nodes)
    : graph_(graph), variable_(graph.inputs.begin(), graph.inputs.end()) {
  for (const Node& node : nodes) {
    producers_[node.output] = &node;
    if (std::ranges::any_of(node.inputs(), [&](TensorId id) { return variable_.contains(id); }))
      variable_.insert(node.output);
  }
}

const Node* ValueFacts::producer(TensorId id) const {
  const auto found = producers_.find(id);
  return found == producers_.end() ? nullptr : found->second;
}

bool ValueFacts::is_finite(const Expr& value) const {
  const Expr stored = unwidened(value);
  if (!is_float(stored.type()) || is_made_finite(stored)) return true;
  if (stored->is_load()) return holds_finite(stored->source);
  return std::ranges::all_of(post_order(stored), [&](const Expr& part) {
    if (part->is_load()) return !variable_.contains(part->source) && holds_finite(part->source);
    return !is_float(part.type()) || std::isfinite(part->value.real);
  });
}

bool ValueFacts::holds_finite(TensorId id) const {
  if (const auto known = finite_.find(id); known != finite_.end()) return known->second;
  const std::optional<Array>& data = graph_.tensor(id).data;
  const Node* node = producer(id);
  if (data) return finite_[id] = all_are_finite(*data);
  const bool may_be = node != nullptr && (node->is_map() || !variable_.contains(id));
  return finite_[id] = may_be && is_finite(node->body);
}

bool ValueFacts::is_never_negative(const Expr& value, int depth) const {
  // A softmax is this deep with its casts, and a whole model must not be searched.
  constexpr int kDeepest = 12;
  if (!is_float(value.type()) || depth > kDeepest) return false;
  const auto holds = [&](const Expr& part) { return is_never_negative(part, depth + 1); };
  const std::vector<Expr>& operands = value->operands;
  if (value->is_load()) {
    const Node* node = producer(value->source);
    return node != nullptr && (node->is_map() || node->reduce() != nullptr) && holds(node->body);
  }
  if (value->kind == ExprNode::Kind::constant) return value->value.real >= 0;
  if (value->kind == ExprNode::Kind::select) return holds(operands[1]) && holds(operands[2]);
  const bool keeps_sign = value->kind == ExprNode::Kind::cast || value->is(Op::add) ||
                          value->is(Op::mul) || value->is(Op::div);
  return value->is(Op::exp) || (keeps_sign && std::ranges::all_of(operands, holds));
}

}  // namespace sunward
