#pragma once

#include <map>
#include <optional>
#include <unordered_map>

#include "sunward/analysis/bound/points.h"
#include "sunward/analysis/bound/roles.h"

namespace sunward::bound {

/// `part` of every `whole`.
struct Share {
  int64_t part = 1;
  int64_t whole = 1;

  int64_t of(int64_t points) const { return points / whole * part; }
};

/// Conditions that depend on indices and constants alone, however a model spells them.
class ConstantConditions {
 public:
  ConstantConditions(const Roles& roles, PointCounter& counter)
      : roles_(&roles), counter_(&counter) {}

  /// With the maps that it reads replaced by their formulas, and scalars by their values.
  Expr written_out(const Expr& expr, int depth = 0);
  /// The share of the points at which it holds, or all if they are too many to tell. Arithmetic on
  /// indices is counted in closed form, and the rest is evaluated.
  Share share_of(const Expr& condition, Axes axes);

 private:
  std::optional<int64_t> count_in_closed_form(const Expr& condition, const Axes& axes) const;
  int64_t count_by_evaluating(const Expr& condition, const Axes& axes) const;

  const Roles* roles_;
  PointCounter* counter_;
  std::map<TensorId, Expr> formulas_;
  /// By the axes too. The layers of a model repeat their masks.
  std::unordered_map<Expr, std::vector<std::pair<Axes, Share>>, ExprHash> shares_;
};

}  // namespace sunward::bound
