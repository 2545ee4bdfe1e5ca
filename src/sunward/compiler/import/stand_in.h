#pragma once

#include <vector>

#include "sunward/core/graph/builder.h"
#include "sunward/core/graph/left_out.h"

namespace sunward {

/// Adds what takes the place of a left-out operator's result, as left_out.h describes it.
TensorId add_stand_in(Builder& b, const std::vector<TensorId>& operands, DType type,
                      const Shape& shape);

}  // namespace sunward
