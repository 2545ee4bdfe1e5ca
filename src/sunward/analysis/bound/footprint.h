#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "sunward/analysis/bound/points.h"
#include "sunward/array.h"

namespace sunward::bound {

/// The elements of a tensor that one load touches.
struct Footprint {
  /// The row-major offsets that some of the dimensions contribute, whatever the others do.
  struct Factor {
    uint64_t dims = 0;  ///< One bit for each.
    Progressions offsets;

    bool operator==(const Factor&) const = default;
  };

  int64_t count = 0;
  /// The offsets are all sums of one from each factor. Absent where data decides which they are.
  std::optional<std::vector<Factor>> factors;
};

/// The footprint of `tensor[indices]` over the points of `axes` that meet the conditions.
Footprint footprint_of(const Dims& dims, const Indices& indices, const Axes& axes,
                       const Indices& conditions, PointCounter& counter);

/// The number of elements in any of the footprints, all of one tensor with `size` elements. It is
/// the least possible where data decides, and may be low for millions of scattered pieces.
int64_t count_union(const std::vector<const Footprint*>& footprints, int64_t size);

/// The values 0, stride, 2 * stride and so on, `count` of them.
struct Steps {
  int64_t stride = 1;
  int64_t count = 1;
};

/// How many different sums there are of one value from each: the width of a window's footprint.
int64_t count_sums(std::span<const Steps> terms);

}  // namespace sunward::bound
