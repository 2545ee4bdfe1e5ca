#pragma once

#include <array>
#include <optional>

#include "sunward/core/graph/graph.h"

namespace sunward {

/// A dimension of a convolution's output along which Winograd's algorithm runs. A patch turns
/// `span` inputs into `outputs` with `span` multiplies, instead of `taps` for each output. `side`
/// is 2 or 4: the outputs that it would have with three taps.
struct WinogradLine {
  static constexpr int64_t kLargestSide = 4;

  size_t dim = 0;
  int64_t taps = 0;

  int64_t span(int64_t side) const { return taps > 3 ? 6 : side + 2; }
  int64_t outputs(int64_t side) const { return span(side) - taps + 1; }
};

/// An fp32 convolution of [batch, channel, ...] in one group, with 2 to 5 taps and a unit stride
/// along its last two dimensions. Those are transformed, and other taps count as channels. The one
/// dimension of a sequence and the first of a video are time, and are never transformed: the
/// rounding of a patch depends on all its inputs, so an output would move with the future.
struct WinogradShape {
  Shape extents;  ///< Of the output.
  std::array<WinogradLine, 2> lines;
  Axes depth;  ///< The other taps, and then the input's channels.

  int64_t inputs() const { return product(extents_of(depth)).value(); }
  int64_t outputs() const { return extents[1].value(); }
  int64_t points(int64_t side) const { return lines[0].span(side) * lines[1].span(side); }
  /// How many patches lie along each dimension. The channels have one.
  Shape patch_grid(int64_t side) const;
  Size patch_count(int64_t side) const { return product(patch_grid(side)); }
  Size multiply_adds(int64_t side) const;
  /// The side that takes least time, by a count of multiplies and of the weights to fetch.
  int64_t best_side() const;
  bool is_profitable() const;
};

/// Whether the node has that form. It does not ask whether the weights are constant.
std::optional<WinogradShape> find_winograd(const Graph& graph, const Node& node);
/// A patch's rounding goes by all its pixels, and would drown a corner that has only a few taps
/// inside the image, as under the padding of a transposed convolution.
bool has_bare_corners(const Graph& graph, const Node& node);
/// Whether it has that form and gains by it. Constant weights must be such as `channel_shares`
/// accepts, and the kernel tests any others in each call.
bool suits_winograd(const Graph& graph, const Node& node);

// What the weights must keep to.
constexpr double kMostFilterEnergy = 1e24;  ///< A larger sum of squares could overflow a patch.
constexpr double kLeastFilterDensity =
    0.875;                                ///< The share of a window's weights that is not zero.
constexpr double kFinestWholeStep = 256;  ///< Not all are whole multiples of its reciprocal.

/// How much each input channel weighs in the outputs, from 0 to 1. With these a kernel can tell
/// from a patch's inputs alone whether its rounding would drown an output. That needs finite
/// weights by which every output reads nearly its whole window, so any others give nothing.
std::optional<std::vector<double>> channel_shares(const Graph& graph, const Node& node);

}  // namespace sunward
