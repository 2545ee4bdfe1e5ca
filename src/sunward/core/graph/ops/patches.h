#pragma once

#include <optional>

#include "sunward/core/graph/ops/window.h"

namespace sunward::ops {

/// Adds up patches, [batch, channels * taps, places], where a window would have cut them from an
/// image of these spatial extents.
TensorId add_patches(Builder& b, TensorId patches, const Shape& extents, const Window& window);

/// Adds up frames that start `step` apart into `length` elements. Dimension `dim` numbers the
/// frames, and the last one runs along each.
TensorId overlap_add(Builder& b, TensorId frames, size_t dim, int64_t step, const Size& length);

struct Deformation {
  TensorId offsets = 0;           ///< [batch, groups * taps * 2, height, width], down and across.
  std::optional<TensorId> masks;  ///< [batch, groups * taps, height, width]
  int64_t groups = 1;             ///< Of channels that share them.
};

/// A convolution in two dimensions whose taps are moved, and read bilinearly with zeros outside.
TensorId deformable_convolution(Builder& b, TensorId x, TensorId weight,
                                std::optional<TensorId> bias, const Window& window, int64_t groups,
                                const Deformation& deformation);

}  // namespace sunward::ops
