#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "sunward/core/graph/builder.h"

// Each contraction is one sum whose body is a load times a load.

namespace sunward::ops {

/// NumPy's matmul: batch dimensions broadcast, and either side may be a vector.
TensorId matmul(Builder& b, TensorId left, TensorId right);

struct GemmOptions {
  bool transpose_left = false;
  bool transpose_right = false;
  double alpha = 1;
  double beta = 1;
};

/// alpha * left @ right + beta * bias. `right` is a matrix, and `left` has any rank.
TensorId gemm(Builder& b, TensorId left, TensorId right, std::optional<TensorId> bias,
              const GemmOptions& options);

/// NumPy's einsum. More than two operands are contracted in pairs, from the left.
TensorId einsum(Builder& b, std::string_view equation, const std::vector<TensorId>& operands);

}  // namespace sunward::ops
