#pragma once

#include <optional>

#include "sunward/core/graph/builder.h"

// Small matrices, in the last two dimensions. Each row of one takes a few nodes.

namespace sunward::ops {

struct Elimination {
  TensorId solution = 0;
  /// [batch..., rows]. Their product is the determinant, and a singular matrix has a zero.
  TensorId pivots = 0;
};

/// Solves `matrix @ solution = right` by Gauss and Jordan's method, with partial pivoting.
/// Without `right`, the solution is the inverse.
Elimination eliminate(Builder& b, TensorId matrix, std::optional<TensorId> right);

/// The lower triangle L for which L @ L^T is the matrix, of which only that triangle is read. Its
/// diagonal is positive only if the matrix is positive definite.
TensorId cholesky(Builder& b, TensorId matrix);

}  // namespace sunward::ops
