#pragma once

#include <vector>

#include "sunward/analysis/bound/mapping/cost.h"

namespace sunward::mapping {

struct Found {
  Mapping mapping;
  Cost cost;
};

struct Search {
  Found best;  ///< It does not fit only if nothing does.
  /// For the outermost buffer alone: each size at which the least traffic falls, smallest first.
  std::vector<Found> curve;
  int64_t tried = 0;
  /// Whether it tried every useful tile of every axis, for the one buffer that there is.
  bool is_exhaustive = true;
};

/// Every level keeps every tensor. Levels are settled one at a time from the outside in, each with
/// about `effort` mappings on a grid, and then by changing two axes at a time.
Search search(const Workload& workload, const Architecture& architecture,
              int64_t effort = 1'000'000);

}  // namespace sunward::mapping
