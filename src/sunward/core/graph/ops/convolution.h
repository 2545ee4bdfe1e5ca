#pragma once

#include <optional>

#include "sunward/core/graph/ops/window.h"

// Inputs and results are [batch, channels, spatial...]. Padding is the domain of the sum.

namespace sunward::ops {

/// `weight` is [output channels, input channels / groups, window...].
TensorId convolution(Builder& b, TensorId x, TensorId weight, std::optional<TensorId> bias,
                     const Window& window, int64_t groups);

/// `weight` is [input channels, output channels / groups, window...]. The window's padding is cut
/// from the result, and negative padding extends it. Each phase of the strides is one ordinary
/// convolution, so no inserted zero is multiplied.
TensorId transposed_convolution(Builder& b, TensorId x, TensorId weight,
                                std::optional<TensorId> bias, const Window& window, int64_t groups);

}  // namespace sunward::ops
