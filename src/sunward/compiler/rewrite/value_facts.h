#pragma once

#include <map>
#include <set>

#include "sunward/core/graph/graph.h"

namespace sunward {

/// Whether a float is neither infinite nor NaN, as a formula.
Expr is_finite(const Expr& value);
/// The value, or zero in the place of one that is not finite.
Expr finite_or_zero(const Expr& value);
bool all_are_finite(const Array& values);

/// What holds for a graph's values whatever its inputs are. False means that it is not known.
class ValueFacts {
 public:
  /// `nodes` are those of the graph, which a pass may have taken out of it.
  ValueFacts(const Graph& graph, const std::vector<Node>& nodes);

  /// Whether it depends on an input. This one is always known.
  bool is_variable(const Expr& value) const;
  /// Such as weights. Those that the model computes from constants are computed here too.
  bool is_finite(const Expr& value) const;
  /// Such as the weights of a softmax. It may be NaN.
  bool is_never_negative(const Expr& value, int depth = 0) const;

 private:
  const Node* producer(TensorId id) const;
  bool holds_finite(TensorId id) const;
  std::optional<Array> folded(TensorId id) const;

  const Graph& graph_;
  const std::vector<Node>& nodes_;
  std::map<TensorId, const Node*> producers_;
  std::set<TensorId> variable_;  ///< Those that depend on an input.
  mutable std::map<TensorId, bool> finite_;
};

}  // namespace sunward
