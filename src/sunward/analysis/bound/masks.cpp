#include "sunward/analysis/bound/masks.h"

#include <algorithm>

namespace sunward::bound {
namespace {

/// The conditions that compare two or more of these axes and no others, unlike a padding's.
Predicate diagonal_part(const Predicate& predicate, const Axes& axes) {
  Predicate kept;
  for (const Index& margin : predicate.non_negatives()) {
    const auto used =
        std::ranges::count_if(axes, [&](const Axis& axis) { return margin.uses(axis.name); });
    if (margin.is_polynomial() && used >= 2 && used == std::ssize(margin.terms()))
      kept = kept & Predicate::at_least(margin, 0);
  }
  return kept;
}

/// Outside it the formula is a constant.
Predicate own_mask(const Expr& body) {
  const bool fills = body->kind == ExprNode::Kind::select &&
                     body->operands[2]->kind == ExprNode::Kind::constant &&
                     body->operands[0]->kind == ExprNode::Kind::test;
  return fills ? body->operands[0]->guard : body->guard;
}

}  // namespace

Predicate Masks::add(const Node& node) {
  const Reduce* reduce = node.reduce();
  if (reduce == nullptr && !node.is_map()) return {};
  const Predicate live = inherited(node) & (reduce != nullptr ? reduce->domain : Predicate());
  live_[node.output] = diagonal_part(live & own_mask(node.body), node.axes);
  return live;
}

Predicate Masks::mask_of(const Expr& read, const Axes& axes) const {
  const Predicate& live = live_[read->source];
  if (live.always() || !read->operands.empty()) return {};
  return diagonal_part(live.substitute(assign(roles_->producer(read->source)->axes, read->indices)),
                       axes);
}

Predicate Masks::inherited(const Node& node) const {
  const Axes axes = node.all_axes();
  const std::vector<Expr> reads = loads_in(node.body);
  for (const Expr& read : reads) {
    const Predicate live = mask_of(read, axes);
    const auto fills_it_in = [&](const Expr& other) {
      const auto varies = [&](const Axis& axis) {
        return !live.uses(axis.name) || uses(other, axis.name);
      };
      return mask_of(other, axes) != live && !roles_->is_constant(other->source) &&
             std::ranges::all_of(axes, varies);
    };
    if (!live.always() && std::ranges::none_of(reads, fills_it_in)) return live;
  }
  return {};
}

}  // namespace sunward::bound
