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
///
/// A product of bf16 is one whose levels are those floats, with no offset and a scale of 1.
struct NarrowProduct {
  Quantized left;
  Quantized right;
  Axes groups;  ///< The depth axes that scales or zero points go by.
  Axes terms;

  DType left_type = DType::i16;  ///< Of a, as the instruction takes it.
  DType right_type =
      DType::i16;           ///< The same of w. In memory an integer has a byte, or half of one.
  int64_t left_shift = 0;   ///< a - left.levels, if a is a byte.
  int64_t right_shift = 0;  ///< w - right.levels.
  bool has_nibbles = false;
  bool saturates = false;  ///< The instruction would, but these weights are too small for it to.
  MatrixUnit unit = MatrixUnit::none;  ///< That multiplies, in the place of vectors.
  bool reads_in_place = false;         ///< The rows lie in memory as the instruction takes them.

  DType accumulator_type() const { return is_float(left_type) ? DType::f32 : DType::i32; }
  Expr left_offset() const;
  Expr right_offset() const;
  /// How many of a column's terms lie side by side.
  int64_t terms_in_lane() const { return unit == MatrixUnit::i8mm ? 8 : 4 / size_of(left_type); }
  /// How many one load of weights brings.
  int64_t terms_in_step() const { return terms_in_lane() * (has_nibbles ? 2 : 1); }
  /// Of a group, with those that fill up its end.
  int64_t step_count() const;
};

/// Nothing if the product is not one, or the machine has no instructions for it.
std::optional<NarrowProduct> find_narrow_product(const Problem& problem,
                                                 const KernelBuilder& builder,
                                                 const Product& product);

ScheduledKernel build_narrow_product(const Problem& problem, const Schedule& schedule);

/// value + addend, or just one of them if the other is zero.
Expr plus(const Expr& value, const Expr& addend);
Expr plus(const Expr& value, int64_t addend);

}  // namespace sunward
