#pragma once

#include "sunward/compiler/schedule/kernel_builder.h"

namespace sunward {

/// A scatter over a kernel's buffers. Its two operations have no axes yet.
struct ScatterNest {
  /// The node's axes that are themselves a coordinate of the position. Updates never meet along
  /// them.
  Axes owned;
  Axes in_order;         ///< Its other axes.
  Axes all;              ///< The dimensions of the output, among which the owned axes are.
  tile::Operation copy;  ///< Of the base.
  tile::Operation update;
};

ScatterNest make_scatter_nest(KernelBuilder& builder, const Problem& problem);

}  // namespace sunward
