#pragma once

#include "sunward/core/graph/builder.h"

// Functions of statistics. Each has the type of its operand.

namespace sunward::ops {

/// log(|gamma(x)|), and its derivative.
Expr log_gamma(const Expr& x);
Expr digamma(const Expr& x);

TensorId inverse_erf(Builder& b, TensorId x);
/// The running log(sum(exp(x))), without overflow.
TensorId log_cumulative_sum_exp(Builder& b, TensorId x, size_t dim);

}  // namespace sunward::ops
