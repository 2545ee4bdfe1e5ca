#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "sunward/core/graph/index.h"

namespace sunward {

struct PointSearch {
  enum class Outcome : uint8_t { found, none, gave_up, depends_on_sizes };
  Outcome outcome = Outcome::found;
  std::map<std::string, int64_t> point;  ///< The values of the axes that matter.
};

/// Looks for values of the axes at which all of `conditions` are zero or more, by halving ranges.
/// The answer is exact unless `effort`, which it lowers by the steps that it takes, runs out.
/// Conditions that involve size symbols are not searched.
PointSearch find_point(const Axes& axes, const Indices& conditions, int64_t& effort);

/// Whether two sizes are equal for all values of their symbols, even if their formulas differ.
/// False too if the ranges are too wide to tell.
bool always_equal(const Size& a, const Size& b);

}  // namespace sunward
