#pragma once

#include <string>
#include <vector>

#include "sunward/analysis/bound/bound.h"

namespace sunward {

/// Runs of layers with the same operations, each of which could be one kernel.
struct Fusion {
  std::string operations;           ///< Such as "Conv+Add+Relu".
  std::vector<std::string> layers;  ///< Of the run that saves most.
  int64_t count = 0;
  /// For all the runs: their layers' own bounds, less those of the kernels.
  double saved_seconds = 0;
  int64_t saved_bytes = 0;
};

/// Those that save most come first. A run is a contraction and what follows from it up to the
/// next, or two such if most of their traffic is what passes between them, as in attention.
std::vector<Fusion> best_fusions(const BoundModel& model, const Bound& bound);

}  // namespace sunward
