#include <cmath>

#include "sunward/compiler/rewrite/passes.h"
#include "sunward/core/graph/ops/formulas.h"

namespace sunward {
namespace {

/// Only inside functions that are approximated anyway, and that never enlarge a relative error.
Expr with_reciprocal(const Expr& call) {
  if (!(call->is(Op::erf) || call->is(Op::tanh)) || !call->operands[0]->is(Op::div)) return call;
  const std::vector<Expr>& parts = call->operands[0]->operands;
  if (call.type() != DType::f32 || parts[1]->kind != ExprNode::Kind::constant) return call;
  const double reciprocal = 1 / parts[1]->value.real;
  if (!std::isnormal(static_cast<float>(reciprocal))) return call;
  return apply(call->op, parts[0] * constant(DType::f32, reciprocal));
}

/// The x of softplus(x). PyTorch's gives x itself above a threshold, where tanh is 1 anyway.
std::optional<Expr> softplus_operand(const Expr& value) {
  constexpr double kSaturated = 10;
  if (value->is(Op::add) && value->operands[0]->is(Op::max)) {
    const Expr& x = value->operands[0]->operands[0];
    if (value == ops::softplus(x)) return x;
  }
  if (value->kind != ExprNode::Kind::select || !value->operands[0]->is(Op::less)) return {};
  const Expr& threshold = value->operands[0]->operands[0];
  const Expr& x = value->operands[0]->operands[1];
  const bool matches = threshold->kind == ExprNode::Kind::constant &&
                       threshold.type() == DType::f32 && threshold->value.real >= kSaturated &&
                       value->operands[1] == x && softplus_operand(value->operands[2]) == x;
  return matches ? std::optional(x) : std::nullopt;
}

Expr with_one_exponential(const Expr& call) {
  if (!call->is(Op::tanh) || call.type() != DType::f32) return call;
  const std::optional<Expr> x = softplus_operand(call->operands[0]);
  if (!x) return call;
  const Expr two = constant(DType::f32, 2.0);
  const Expr power = apply(Op::exp, apply(Op::min, *x, constant(DType::f32, 20.0)));
  const Expr top = power * (power + two);
  return top / (top + two);
}

}  // namespace

Graph cheapen_functions(Graph graph) {
  for (Node& node : graph.nodes) {
    node.body = transform(
        node.body, [](const Expr& part) { return with_one_exponential(with_reciprocal(part)); });
  }
  return graph;
}

}  // namespace sunward
