#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "sunward/analysis/bound/constant_masks.h"
#include "sunward/analysis/bound/demand.h"
#include "sunward/analysis/bound/masks.h"
#include "sunward/analysis/bound/points.h"
#include "sunward/analysis/bound/roles.h"

namespace sunward::bound {

struct Arithmetic {
  int64_t contraction_flops = 0;
  int64_t other_flops = 0;
  LeastByType least;

  Arithmetic& operator+=(const Arithmetic& more);
};

/// The two things that a contraction multiplies.
struct Product {
  struct Operand {
    TensorId tensor = 0;  ///< Behind any casts and plain views.
    int64_t bits = 0;     ///< Of its narrowest form on the way.
    /// At most this many values of the axes that it uses name one element, as a window's taps do.
    double repeats = 1;
  };

  std::array<Operand, 2> operands;
  /// Whether every axis is used by two or more of the operands and the result.
  bool is_tileable = false;
};

struct NodeCount {
  Arithmetic arithmetic;
  std::optional<Product> product;
};

/// Counts the arithmetic of a graph's nodes, which it must be given in their order.
class ArithmeticCounter {
 public:
  ArithmeticCounter(const Roles& roles, PointCounter& counter)
      : roles_(&roles),
        counter_(&counter),
        is_accumulator_(roles.graph().tensors.size()),
        masks_(roles),
        constant_masks_(roles, counter) {}

  NodeCount count(const Node& node);

 private:
  class LivePoints;
  struct Facts;

  struct Origin {
    Expr load;
    DType narrowest = DType::f32;  ///< Of the short floats on the way, or else the type at the end.
    std::optional<int> level_bits;  ///< Set if it was quantised.
  };

  std::optional<NodeCount> count_contraction(const Node& node);
  std::optional<NodeCount> count_summed_product(const Node& node);
  Product product_of(const Node& node, const std::vector<Origin>& operands) const;
  Facts count_operations(const Expr& expr, const LivePoints& points, Arithmetic& total) const;
  Origin origin_of(const Expr& factor) const;

  const Roles* roles_;
  PointCounter* counter_;
  /// Whether a tensor is a contraction's result, at most scaled and shifted.
  std::vector<bool> is_accumulator_;
  std::set<TensorId> counted_sums_;  ///< Those that were counted with the product that they sum.
  Masks masks_;
  ConstantMasks constant_masks_;
};

}  // namespace sunward::bound
