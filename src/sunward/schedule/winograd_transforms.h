#pragma once

#include <vector>

#include "sunward/base/array.h"
#include "sunward/graph/expr.h"

// Winograd's F(side, 3) in one dimension: outputs = finish(spread(inputs) * (table @ weights)).
// It evaluates polynomials at 0, infinity and pairs of opposite points, which share their sums.

namespace sunward::winograd {

using Values = std::vector<Expr>;

/// From side + 2 inputs to as many points.
Values spread(const Values& inputs);
/// From side + 2 products to `side` outputs.
Values finish(const Values& products);
/// For two dimensions: f32[(side + 2)^2 points, 3, 3 taps], flat.
Array weight_table(int64_t side);

}  // namespace sunward::winograd
