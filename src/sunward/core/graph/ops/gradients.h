#pragma once

#include "sunward/core/graph/ops/attention.h"
#include "sunward/core/graph/ops/pooling.h"

// The backward passes that other operators would spell out only slowly. Each takes the gradient of
// the forward operator's result, and that operator's own arguments.

namespace sunward::ops {

struct ConvolutionCall {
  TensorId x = 0;
  TensorId weight = 0;
  Window window;  ///< The padding after the input is found from the shapes.
  int64_t groups = 1;
  bool is_transposed = false;
};

TensorId convolution_input_gradient(Builder& b, TensorId gradient, const ConvolutionCall& call);
/// It multiplies the padding as zeros.
TensorId convolution_weight_gradient(Builder& b, TensorId gradient, const ConvolutionCall& call);

/// It finds each window's maximum again, where `max_pool_positions` would.
TensorId max_pool_gradient(Builder& b, TensorId gradient, TensorId x, const Window& window);
/// For an input of this shape, as the next two.
TensorId sum_pool_gradient(Builder& b, TensorId gradient, const Shape& shape, const Window& window);
TensorId average_pool_gradient(Builder& b, TensorId gradient, const Shape& shape,
                               const Window& window, Divisor divisor);
TensorId adaptive_average_gradient(Builder& b, TensorId gradient, const Shape& shape);

struct AttentionGradients {
  TensorId query = 0;
  TensorId key = 0;
  TensorId value = 0;
};

/// It computes the softmax again. The options have no cap on the scores.
AttentionGradients attention_gradients(Builder& b, TensorId gradient, TensorId query, TensorId key,
                                       TensorId value, const AttentionOptions& options);

}  // namespace sunward::ops
