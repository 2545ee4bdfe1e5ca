#pragma once

#include <vector>

#include "sunward/array.h"
#include "sunward/compiler/rewrite/winograd.h"

// Winograd's F(outputs, taps) in one dimension, over a span of 4 or 6 inputs:
//
//     outputs = finish(spread(inputs) * (table @ weights))
//
// It evaluates polynomials at a few points, multiplies there, and interpolates.

namespace sunward::winograd {

using Values = std::vector<Expr>;

/// From a span of inputs to as many points.
Values spread(const Values& inputs);
/// From a span of products to `count` outputs.
Values finish(const Values& products, int64_t count);
/// From the taps to `span` points: the table's product, for weights that are not constant.
Values weigh(const Values& taps, int64_t span);
/// For two dimensions: f32[points down, points across, taps down, taps across], flat.
Array weight_table(const std::array<WinogradLine, 2>& lines, int64_t side);

}  // namespace sunward::winograd
