#pragma once

#include <optional>
#include <vector>

#include "sunward/analysis/bound/mapping/search.h"

namespace sunward::mapping {

/// The operand whose traffic sets a mapping furthest behind the best one.
struct Difference {
  size_t level = 0;
  size_t operand = 0;
  int64_t extra_bytes = 0;
};

struct Ranked {
  Found found;
  /// Absent for the best, and where no operand moves more than in the best.
  std::optional<Difference> difference;
};

/// Best first; equal ones keep their order.
std::vector<Ranked> rank(const Study& study);

}  // namespace sunward::mapping
