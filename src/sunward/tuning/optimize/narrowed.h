#pragma once

#include "sunward/tuning/optimize/optimize.h"

namespace sunward {

/// `optimize` with `options.precision`. The model as given is built too: it is held to the
/// examples, and the narrowed one's error is measured against it.
OptimizeResult optimize_narrowed(const Graph& graph, OptimizeOptions options, const Path& folder);

}  // namespace sunward
