#pragma once

#include "sunward/compiler/gemm/description.h"
#include "sunward/core/graph/builder.h"

namespace sunward::gemm {

/// Adds the nodes that say what a call means, and gives its result, which has the shape `dims`.
TensorId add_product(Builder& builder, const Call& call, const Dims& dims);

}  // namespace sunward::gemm
