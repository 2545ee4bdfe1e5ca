#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "sunward/bound/points.h"
#include "sunward/bound/roles.h"

namespace sunward::bound {

struct Arithmetic {
  /// What no implementation avoids, in one element type.
  struct Least {
    double multiply_adds = 0;  ///< Of contractions.
    double operations = 0;     ///< All others.
  };

  int64_t contraction_flops = 0;
  int64_t other_flops = 0;
  std::map<DType, Least> least;

  Arithmetic& operator+=(const Arithmetic& more);
};

/// Counts the arithmetic of a graph's nodes, which it must be given in their order.
class ArithmeticCounter {
 public:
  ArithmeticCounter(const Roles& roles, PointCounter& counter)
      : roles_(&roles), counter_(&counter), is_accumulator_(roles.graph().tensors.size()) {}

  Arithmetic count(const Node& node);

 private:
  class LivePoints;
  struct Facts;

  std::optional<Arithmetic> count_contraction(const Node& node);
  Facts count_operations(const Expr& expr, const LivePoints& points, Arithmetic& total) const;
  Expr origin_of(Expr load) const;

  const Roles* roles_;
  PointCounter* counter_;
  /// Whether a tensor is a contraction's result, at most scaled and shifted.
  std::vector<bool> is_accumulator_;
};

}  // namespace sunward::bound
