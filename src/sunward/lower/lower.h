#pragma once

#include "sunward/tile/kernel.h"

namespace sunward::tile {

/// Turns every tile operation into loops over operations of at most `lanes` elements.
Kernel vectorise(Kernel kernel, int64_t lanes);

/// Writes out the unrolled loops, so that registers are indexed by constants.
Kernel unroll(Kernel kernel);

/// All the passes for a CPU with vectors of `lanes` elements.
inline Kernel lower_for_cpu(Kernel kernel, int64_t lanes) {
  return unroll(vectorise(std::move(kernel), lanes));
}

}  // namespace sunward::tile
