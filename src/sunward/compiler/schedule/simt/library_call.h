#pragma once

#include "sunward/compiler/schedule/schedule.h"

namespace sunward::simt {

/// A contraction as three statements, which say what a library is to compute:
///
///     target = result, in which sum = the sum over `depth` of left * right
struct PlainProduct {
  ScheduledKernel scheduled;
  Axis batch, row, column, depth;
  Expr left, right, sum, result, target;
};

/// For a contraction of fixed sizes, without a domain.
std::optional<PlainProduct> plain_product(const Problem& problem);
/// Whether `element` is a plain load of this type, from a tensor that is dense along `axes`.
bool lies_as(const Expr& element, DType type, const Axes& axes);

/// For a contraction that is a product of two dense matrices, and at most a bias.
std::optional<ScheduledKernel> as_library_call(const Problem& problem);

/// The kernel as a `.tile` file. It differs wherever the code does, so it names CUTLASS's tiling.
std::string text_of(const ScheduledKernel& scheduled);

}  // namespace sunward::simt
