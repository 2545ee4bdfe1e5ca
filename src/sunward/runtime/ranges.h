#pragma once

#include <map>
#include <string>
#include <vector>

#include "sunward/graph/graph.h"

namespace sunward {

/// A dimension that is chosen when the model runs.
struct SizeRange {
  std::string name;  ///< A user's text.
  Range range;
  int64_t typical = 0;  ///< What it is timed with when nothing else decides.
  /// The inputs, and their dimensions, that are exactly this size.
  std::vector<std::pair<size_t, size_t>> places;
};

/// Throws InputError for a symbol that may be 0, or that no input has as a whole dimension.
std::vector<SizeRange> ranges_of(const Graph& graph);

/// A value for each range: from the shapes of the inputs that are given, by position, and otherwise
/// the typical one. Throws InputError for one outside its range.
Dims sizes_for(const std::vector<SizeRange>& ranges, const std::map<size_t, Dims>& shapes);

}  // namespace sunward
