#pragma once

#include <map>
#include <optional>
#include <vector>

#include "sunward/analysis/bound/conditions.h"

namespace sunward::bound {

/// Finds the work that masks hide, when they are values that are known before the model runs: a
/// window computed from ranges, say, or a stored triangle. A mask makes some elements zero, or so
/// low that their exponential is. Those need no computing, nor do the terms that they multiply.
class ConstantMasks {
 public:
  ConstantMasks(const Roles& roles, PointCounter& counter);

  /// At most this many of the points of a contraction with these factors have work.
  int64_t live_terms(const Node& node, const std::vector<Expr>& factors);
  /// The same for another node. Only the mask of a softmax counts here.
  int64_t live_points(const Node& node);

 private:
  /// What a hidden element is. For a boolean, `zero` is false and `one` is true.
  enum class Fill : uint8_t { zero, one, lowest };

  /// A condition on constants and the axes, outside which the tensor or the formula is `fill`.
  Expr live_in(TensorId id, Fill fill, int depth = 0);
  Expr live_in(const Expr& expr, const Axes& axes, Fill fill, int depth);
  Expr live_in_constant(const Expr& expr, const Axes& axes, Fill fill);
  Expr live_in_load(const Expr& load, Fill fill, int depth);
  Expr live_in_operation(const Expr& expr, const Axes& axes, Fill fill, int depth);

  bool is_constant(const Expr& expr) const;
  bool reads_evenly(const Expr& load, const Axes& axes) const;
  std::optional<Fill> fill_of(TensorId id) const;
  Share live_share(TensorId id);
  int64_t live_by_operands(const Node& node, const std::vector<Expr>& loads);
  int64_t live_by_readers(const Node& node, bool only_softmax);

  const Roles* roles_;
  PointCounter* counter_;
  ConstantConditions conditions_;
  std::map<std::pair<TensorId, Fill>, Expr> live_;
  std::map<TensorId, Share> shares_;
  std::vector<bool> is_of_softmax_;
};

}  // namespace sunward::bound
