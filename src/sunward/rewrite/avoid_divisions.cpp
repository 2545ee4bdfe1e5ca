#include <cmath>

#include "sunward/rewrite/passes.h"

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

}  // namespace

Graph avoid_divisions(Graph graph) {
  for (Node& node : graph.nodes) node.body = transform(node.body, with_reciprocal);
  return graph;
}

}  // namespace sunward
