#pragma once

#include <functional>
#include <vector>

#include "sunward/core/graph/builder.h"

namespace sunward::ops {

enum class Interpolation : uint8_t { nearest, linear, cubic };

struct ResizeOptions {
  Interpolation interpolation = Interpolation::nearest;
  double cubic_coefficient = -0.75;
  bool antialias = false;        ///< Widens the filter when shrinking.
  bool exclude_outside = false;  ///< Drops taps outside the input instead of repeating the edge.
};

/// Where in the input an output lies, in pixels, when `from` elements become `to`. The nearest mode
/// takes its floor. Each framework has its own, since its rounding errors decide the pixel.
using Coordinate = std::function<double(int64_t output, int64_t from, int64_t to)>;

struct ResizedDim {
  size_t dim = 0;
  Size extent;
  Coordinate coordinate;
  double stride = 1;  ///< Inputs for each output, by which antialiasing widens the filter.
  /// Where `from` equals `to`, both taps read the output's own place, with weights of 1 and 0.
  bool keeps_places = false;
};

/// Works one dimension at a time. Extents may depend on one size symbol, with a table for each
/// value.
TensorId resize(Builder& b, TensorId x, const std::vector<ResizedDim>& dims,
                const ResizeOptions& options);

}  // namespace sunward::ops
