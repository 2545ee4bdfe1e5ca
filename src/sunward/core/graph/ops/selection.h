#pragma once

#include <optional>

#include "sunward/core/graph/ops/shapes.h"

// Operators whose results have as many elements as the data says: see counts.h.

namespace sunward::ops {

/// i64[count]: the row-major offsets of the elements that are not zero. The same `x` gives the same
/// count.
TensorId nonzero_offsets(Builder& b, TensorId x);
/// i64[count, rank]: their indices.
TensorId nonzero(Builder& b, TensorId x);

enum class UniqueOrder : uint8_t {
  sorted,
  first_seen,
  consecutive,  ///< Only equal neighbours are joined.
};

struct Unique {
  TensorId values = 0;
  TensorId first_places = 0;  ///< Where each is first found in `x`.
  TensorId inverse = 0;       ///< Which of them each slice of `x` is.
  TensorId counts = 0;
};

/// The distinct slices of `x` along `dim`. No NaN equals another.
Unique unique(Builder& b, TensorId x, size_t dim, UniqueOrder order);

/// For each value from 0 to the largest in the vector `x`, or to below `fewest`: how often it
/// occurs, or the sum of its weights. A negative value makes a call fail.
TensorId bincount(Builder& b, TensorId x, std::optional<TensorId> weights, const Size& fewest);

/// i64[total]: each position of the vector `repeats`, as often as it says. A call fails if one is
/// negative, or if they do not add up to a `total` that is given.
TensorId repeated_positions(Builder& b, TensorId repeats, const std::optional<Size>& total);

/// All three are scalars.
struct Suppression {
  Expr most_overlap;                ///< Intersection over union, with a better box that is kept.
  std::optional<Expr> least_score;  ///< A box's must be above this.
  std::optional<Expr> most_boxes;   ///< An i64, for each class of each image.
};

/// Greedy non-maximum suppression. `boxes` are [images, n, 4], a low corner and then a high one,
/// and `scores` [images, classes, n]. It gives i64[count, 3]: an image, a class and a box, with
/// each class's best first.
TensorId suppress_overlaps(Builder& b, TensorId boxes, TensorId scores, const Suppression& limits);

}  // namespace sunward::ops
