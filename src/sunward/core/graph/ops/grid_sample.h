#pragma once

#include "sunward/core/graph/ops/resize.h"

namespace sunward::ops {

/// What a sample outside the input reads.
enum class Outside : uint8_t { zeros, border, reflection };

struct GridOptions {
  Interpolation interpolation = Interpolation::linear;
  Outside outside = Outside::zeros;
  bool align_corners = false;
  /// Taps are chosen before a point is reflected, as in ONNX. It decides ties.
  bool reflects_only_taps = false;
};

/// Samples `x`, [batch, channels, spatial...], at the points of `grid`, [batch, points...,
/// coordinates]. Coordinates run from -1 to 1, and the first is for the last dimension.
TensorId grid_sample(Builder& b, TensorId x, TensorId grid, const GridOptions& options);

}  // namespace sunward::ops
