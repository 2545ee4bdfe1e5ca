#pragma once

#include "sunward/analysis/bound/bound.h"
#include "sunward/analysis/profile/recording.h"

namespace sunward::profile {

/// Gives a timeline's kernels the names, work and habits of the layers that they run: by their
/// names for ONNX Runtime, and by their order for PyTorch. Kernels that cannot be told apart become
/// one. `model` must have cold caches. Throws InputError if the timeline is of another model.
/// Gives whether the two agree in their products and most of their layers.
bool join_layers(const Graph& graph, const BoundModel& model, Recording& timeline);

/// Gives each kernel on a GPU the shares that Nsight Compute found for that kernel and grid.
/// Returns how many got some.
int64_t join_counters(const Recording& counters, Recording& timeline);

}  // namespace sunward::profile
