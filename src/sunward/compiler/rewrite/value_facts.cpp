#include "sunward/compiler/rewrite/value_facts.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/add_node.h"
#include "sunward/compiler/rewrite/passes.h"
#include "sunward/core/graph/passes.h"

namespace sunward {
namespace {

/// Whether it is finite if its float operands are.
bool keeps_finite(const Expr& part) {
  if (part->kind == ExprNode::Kind::constant)
    return std::isfinite(convert(part->value, part.type(), part.type()).real);
  if (part->kind != ExprNode::Kind::cast) return part->kind != ExprNode::Kind::apply;
  return part.type() == DType::f64 ||
         (part.type() == DType::f32 && part->operands[0].type() != DType::f64);
}

bool only_moves_floats(const Expr& value) {
  return std::ranges::all_of(post_order(value), [](const Expr& part) {
    return !is_float(part.type()) || keeps_finite(part);
  });
}

}  // namespace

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

Expr is_finite(const Expr& value) {
  return apply(Op::less, apply(Op::abs, value), constant(value.type(), HUGE_VAL));
}

Expr finite_or_zero(const Expr& value) {
  return select(is_finite(value), value, constant(value.type(), 0.0));
}

ValueFacts::ValueFacts(const Graph& graph, const std::vector<Node>& nodes)
    : graph_(graph), nodes_(nodes), variable_(graph.inputs.begin(), graph.inputs.end()) {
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

bool ValueFacts::is_variable(const Expr& value) const {
  return std::ranges::any_of(loads_in(value),
                             [&](const Expr& read) { return variable_.contains(read->source); });
}

bool ValueFacts::is_finite(const Expr& value) const {
  return only_moves_floats(value) && std::ranges::all_of(loads_in(value), [&](const Expr& read) {
           return !is_float(read.type()) || holds_finite(read->source);
         });
}

bool ValueFacts::holds_finite(TensorId id) const {
  if (const auto known = finite_.find(id); known != finite_.end()) return known->second;
  const Node* node = producer(id);
  if (node != nullptr && node->is_map() && only_moves_floats(node->body))
    return finite_[id] = is_finite(node->body);
  const std::optional<Array> values = node != nullptr ? folded(id) : graph_.tensor(id).data;
  return finite_[id] = values && all_are_finite(*values);
}

/// Nothing if the tensor depends on an input or a size.
std::optional<Array> ValueFacts::folded(TensorId id) const {
  if (variable_.contains(id)) return std::nullopt;
  Graph part{.tensors = graph_.tensors, .nodes = nodes_};
  const Axes axes = make_axes("i", part.tensor(id).shape);
  // An output is not folded, so a copy stands behind it.
  part.outputs = {add_node(part, {0, axes, part.at(id, indices_of(axes)), Map{}})};
  return fold_constants(remove_dead_nodes(std::move(part)), 1).tensor(id).data;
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
