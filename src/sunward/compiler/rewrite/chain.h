#pragma once

#include "sunward/compiler/rewrite/plan.h"

namespace sunward {

/// Groups that run one slab at a time, such as one image of a batch or some lines of an image, so
/// that what passes between them stays in a core's cache. A slab's own groups may be chains again.
struct Chain {
  /// Slabs that share their code. Those at the edges of a tensor have their own.
  struct Run {
    Range slabs;
    Plan plan;  ///< Its tensors are one slab's boxes, whose places depend on a symbol named `slab`.
  };

  Axis slab;
  std::vector<Run> runs;  ///< The interior one first.
};

/// Joins neighbouring groups into chains where the traffic saved outweighs the work repeated at the
/// slabs' edges. Each of the `threads` has a cache of `cache_bytes`.
Plan chain_groups(Plan plan, int64_t cache_bytes, int threads);

}  // namespace sunward
