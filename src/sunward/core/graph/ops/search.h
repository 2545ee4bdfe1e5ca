#pragma once

#include "sunward/core/graph/builder.h"

namespace sunward::ops {

/// Whether a value goes before or after those that equal it.
enum class Side : uint8_t { left, right };

/// The i64 place at which each of `values` would go into the last dimension of `sorted`, with NaN
/// largest. `sorted` is one vector, or has the other dimensions of `values`.
TensorId search_sorted(Builder& b, TensorId sorted, TensorId values, Side side);

}  // namespace sunward::ops
