#pragma once

#include <optional>

#include "sunward/graph/graph.h"

namespace sunward {

/// An fp32 convolution of [batch, channel, y, x] with a 3x3 window, unit strides and one group.
/// Winograd's algorithm makes a tile of n x n outputs with (n + 2)^2 multiplies for each pair of
/// channels, instead of 9 n^2. It rounds about ten times worse, and an infinity in its input makes
/// NaN of the whole tile.
struct WinogradShape {
  Size batch;
  Size height;  ///< Of the output.
  Size width;
  int64_t inputs = 0;  ///< Channels.
  int64_t outputs = 0;

  Size tile_count(int64_t side) const;
  Size multiply_adds(int64_t side) const;
  /// 2 or 4: the side that takes least time, by a count of multiplies and of the weights to fetch.
  int64_t best_side() const;
  bool is_profitable() const;
};

/// Whether the node has that form. It does not ask whether the weights are constant.
std::optional<WinogradShape> find_winograd(const Graph& graph, const Node& node);
/// Whether it has, and gains by it.
bool suits_winograd(const Graph& graph, const Node& node);

}  // namespace sunward
