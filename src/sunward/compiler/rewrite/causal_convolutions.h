#pragma once

#include <vector>

#include "sunward/core/graph/graph.h"

namespace sunward {

/// The convolutions that may be causal along one of their last two dimensions, as over a
/// spectrogram: more is added to their input, or cut from their result, at one end than at the
/// other. Winograd's rounding would let the future move their outputs.
std::vector<const Node*> causal_convolutions(const Graph& graph);

}  // namespace sunward
