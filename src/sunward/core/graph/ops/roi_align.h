#pragma once

#include "sunward/core/graph/builder.h"

namespace sunward::ops {

struct RoiOptions {
  Size height;  ///< Of the result, in bins.
  Size width;
  double scale = 1;  ///< From the boxes' coordinates to pixels.
  /// Samples each way in a bin. With 0, as many as the bin is pixels long, rounded up.
  int64_t samples = 0;
  /// Pixel i spans i to i + 1. Otherwise it lies at i, and a box is at least one pixel long.
  bool half_pixel = true;
  /// Takes the largest of all the weighted taps instead of the samples' mean, as ONNX does.
  bool takes_maximum = false;
};

/// Pools bilinear samples of `x`, [batch, channels, height, width], into [boxes, channels,
/// bins...]. `boxes` is [boxes, 4], as left, top, right and bottom, and `images` has the place of
/// each in the batch.
TensorId roi_align(Builder& b, TensorId x, TensorId boxes, TensorId images,
                   const RoiOptions& options);

}  // namespace sunward::ops
