#pragma once

#include <vector>

#include "sunward/graph/builder.h"

namespace sunward::ops {

enum class Interpolation : uint8_t { nearest, linear, cubic };

/// How an output position maps to a coordinate in the input. The names are ONNX's.
enum class Alignment : uint8_t {
  half_pixel,
  half_pixel_symmetric,
  pytorch_half_pixel,
  align_corners,
  asymmetric,
  tf_half_pixel_for_nn,
  crop,  ///< The corners of a region align, and what falls outside the input is filled.
};

enum class Rounding : uint8_t { half_down, half_up, floor, ceil };

struct ResizeOptions {
  Interpolation interpolation = Interpolation::nearest;
  Alignment alignment = Alignment::half_pixel;
  Rounding rounding = Rounding::half_down;  ///< For nearest.
  double cubic_coefficient = -0.75;
  bool antialias = false;        ///< Widens the filter when shrinking.
  bool exclude_outside = false;  ///< Drops taps outside the input instead of repeating the edge.
  double fill = 0;               ///< For Alignment::crop.
};

struct ResizedDim {
  size_t dim = 0;
  Size extent;
  /// Output over input. The extents give it if it is 0; it differs from their ratio by rounding.
  double scale = 0;
  /// The region for Alignment::crop, as fractions of the input.
  double start = 0;
  double end = 1;
};

/// Works one dimension at a time. A size symbol can be resized only by repeating its elements.
TensorId resize(Builder& b, TensorId x, const std::vector<ResizedDim>& dims,
                const ResizeOptions& options);

}  // namespace sunward::ops
