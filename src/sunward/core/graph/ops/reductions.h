#pragma once

#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/shapes.h"

namespace sunward::ops {

/// The dimensions to reduce, and whether they stay in the result with extent 1.
struct Over {
  DimList dims;
  bool keep = true;
};

/// Reduces `x`, or `term` of each of its elements. argmin and argmax take one dimension.
TensorId reduce_over(Builder& b, TensorId x, Reducer reducer, const Over& over,
                     const UnaryFormula& term = {});
TensorId mean(Builder& b, TensorId x, const Over& over);
/// log(sum(exp(x))), without overflow.
TensorId log_sum_exp(Builder& b, TensorId x, const Over& over);
/// As argmin or argmax, but ties go to the last position.
TensorId last_extreme(Builder& b, TensorId x, Reducer reducer, size_t dim, bool keep);

struct ScanOptions {
  bool exclusive = false;  ///< An element is left out of its own result.
  bool reverse = false;
};

TensorId cumulative(Builder& b, TensorId x, Reducer reducer, size_t dim, ScanOptions options = {});

}  // namespace sunward::ops
