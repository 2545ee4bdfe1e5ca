#pragma once

#include <algorithm>
#include <random>
#include <span>
#include <unordered_set>
#include <vector>

#include "sunward/core/graph/shaken.h"

namespace sunward::interpreter {

/// Gives the errors of one shaken run.
class Shaker {
 public:
  Shaker(const Shaking& shaking, uint64_t seed) : shaking_(shaking), state_(seed) {}

  /// Lets this run see how far the operands of comparisons move, from another of the same elements.
  void follow(Shaker earlier) { earlier_gaps_ = std::move(earlier.gaps_); }

  /// Whether a tensor, as far as it has been computed, depends on the inputs.
  bool varies(TensorId id) const { return varying_.contains(id); }
  void mark_varying(TensorId id) { varying_.insert(id); }

  /// Disturbs the results of one operation, whose first and last operands were `a` and `b`.
  void shake(const ExprNode& node, const Scalar* a, const Scalar* b, std::span<Scalar> values);
  /// The sum or the product of floats, in any order.
  double reduce(Reducer reducer, DType type, std::span<const double> terms);
  /// Disturbs `result`, which is `so_far` joined to `next` in a scan or a scatter.
  Scalar shake_step(Reducer reducer, DType type, Scalar so_far, Scalar next, Scalar result);

  /// Reorders things whose order a framework leaves open.
  template <class Item>
  void shuffle(std::vector<Item>& items) {
    if (shaking_.as_any_framework) std::ranges::shuffle(items, std::minstd_rand(bits() >> 33));
  }

 private:
  uint64_t bits();
  bool coin() { return (bits() >> 63) != 0; }
  /// Between -1 and 1.
  double noise();
  /// `value` off by up to `error`, and then perhaps lost to the range of `type`.
  double disturbed(double value, double error, DType type);
  /// For a result that overflows, or meets infinity, in some orders only.
  double unsettled(double value);
  double sum(DType type, std::span<const double> terms);
  double product(DType type, std::span<const double> terms);
  void make_ties(const ExprNode& node, const Scalar* a, const Scalar* b, std::span<Scalar> values);
  void shake_cast(const ExprNode& node, const Scalar* from, std::span<Scalar> values);

  Shaking shaking_;
  uint64_t state_;
  std::unordered_set<TensorId> varying_;
  /// The differences of each comparison's operands, in the order of evaluation.
  std::vector<std::vector<double>> gaps_;
  std::vector<std::vector<double>> earlier_gaps_;
};

}  // namespace sunward::interpreter
