#pragma once

#include "sunward/gemm/description.h"
#include "sunward/graph/builder.h"

namespace sunward::gemm {

/// Adds the nodes that say what a call means, and gives its result, which has the shape `dims`.
TensorId add_product(Builder& builder, const Call& call, const Dims& dims);

}  // namespace sunward::gemm
