#pragma once

#include <vector>

#include "sunward/analysis/bound/roles.h"

namespace sunward::bound {

/// Follows a mask, such as a causal one, from node to node. Where it hides an element, that is the
/// same all along its row, so a kernel need not compute it: the exponential of a hidden score, say.
class Masks {
 public:
  explicit Masks(const Roles& roles) : roles_(&roles), live_(roles.graph().tensors.size()) {}

  /// Takes the graph's nodes in their order, and gives the points at which this one has work.
  Predicate add(const Node& node);

 private:
  Predicate mask_of(const Expr& read, const Axes& axes) const;
  Predicate inherited(const Node& node) const;

  const Roles* roles_;
  std::vector<Predicate> live_;  ///< By tensor, in the axes of its node.
};

}  // namespace sunward::bound
