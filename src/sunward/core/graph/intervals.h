#pragma once

#include <cmath>

#include "sunward/core/graph/graph.h"

namespace sunward {

struct Interval {
  double low = -INFINITY;
  double high = INFINITY;
};

/// Where a value should lie, going by the nodes before it, which must be in the order of their
/// tensors. It ignores NaN and overflow, so it may choose a capacity but proves nothing.
Interval interval_of(const Graph& graph, const Expr& value);

}  // namespace sunward
