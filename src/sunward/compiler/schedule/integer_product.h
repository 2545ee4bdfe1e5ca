#pragma once

#include "sunward/compiler/schedule/product.h"
#include "sunward/core/graph/quantized.h"

namespace sunward {

/// A product of quantised rows and weights, as exact sums of integers that are scaled afterwards:
///
///     the sum over `groups` of left.scale * right.scale * (the sum over `terms` of A * W)
///
/// A and W are the centred levels. The instructions take other types, so the kernel stores
/// a = A + left_offset and w = W + right_offset, and corrects each group's sum:
///
///     sum(A * W) = sum(a * w) - left_offset * sum(W) - right_offset * sum(a)
struct IntegerProduct {
  Quantized left;
  Quantized right;
  Axes groups;  ///< The depth axes that scales or zero points go by.
  Axes terms;

  DType left_type = DType::i16;   ///< Of a, as the instruction takes it.
  DType right_type = DType::i16;  ///< The same of w. In memory it has a byte, or half of one.
  Expr left_shift;                ///< a - left.levels, if a is a byte.
  Expr right_shift;               ///< w - right.levels.
  bool has_nibbles = false;
  bool saturates = false;  ///< The instruction would, but these weights are too small for it to.
  bool reads_in_place = false;  ///< The rows lie in memory as the instruction takes them.

  Expr left_offset() const;
  Expr right_offset() const;
  int64_t terms_in_lane() const { return 4 / size_of(left_type); }
  /// How many of a column's terms one load of weights brings.
  int64_t terms_in_step() const { return terms_in_lane() * (has_nibbles ? 2 : 1); }
};

/// Nothing if the product is not one, or the machine has no instructions for it.
std::optional<IntegerProduct> find_integer_product(const Problem& problem,
                                                   const KernelBuilder& builder,
                                                   const Product& product);

ScheduledKernel build_integer_product(const Problem& problem, const Schedule& schedule);

/// value + addend, or just one of them if the other is zero.
Expr plus(const Expr& value, const Expr& addend);

}  // namespace sunward
