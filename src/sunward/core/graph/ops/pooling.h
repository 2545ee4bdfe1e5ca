#pragma once

#include "sunward/core/graph/ops/window.h"

// Inputs and results are [batch, channels, spatial...]. Padding is the domain of the reduction.

namespace sunward::ops {

/// The sum or the maximum of each window.
TensorId pool(Builder& b, TensorId x, Reducer reducer, const Window& window, Overhang overhang);

/// Whether padding counts in an average's divisor. What hangs over the padding never does.
enum class Divisor : uint8_t { input_only, with_padding };

/// The divisor of the output `at`, for an input of this shape.
Expr average_divisor(const Window& window, const Shape& shape, const Indices& at, Divisor divisor);
TensorId average_pool(Builder& b, TensorId x, const Window& window, Overhang overhang,
                      Divisor divisor);

/// The mean (for a sum) or the maximum of windows that share out `x` to give `shape`.
TensorId adaptive_pool(Builder& b, TensorId x, Reducer reducer, const Shape& shape);

/// Where each window's maximum is: the sum of its indices in `x` times `strides`. As in PyTorch,
/// that is the first of equal numbers, but the last of several NaNs.
TensorId max_pool_positions(Builder& b, TensorId x, const Window& window, Overhang overhang,
                            const Shape& strides);

}  // namespace sunward::ops
