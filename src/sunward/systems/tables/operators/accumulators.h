#pragma once

#include "sunward/systems/tables/plan.h"

namespace sunward::tables {

/// The group of each row of a batch.
struct Grouping {
  const Row* ids;
  int64_t rows;
  int64_t groups;
  /// So few that a pass in vectors for each group beats updating them row by row.
  bool are_few;
  bool is_one_group;         ///< All the rows are of the first one's.
  const int64_t* positions;  ///< Of the rows in their pipeline, if an accumulator needs them.
};

/// One aggregate's state for each group.
class Accumulator {
 public:
  Accumulator() = default;
  Accumulator(const Accumulator&) = delete;
  Accumulator& operator=(const Accumulator&) = delete;
  virtual ~Accumulator() = default;

  virtual void grow(int64_t groups) = 0;
  virtual void add(const Grouping& grouping, const Vector& values, Arena& scratch) = 0;
  /// Comes before others merge from it, which they may then do at once.
  virtual void seal() {}
  /// Adds the other's group `from[i]` to our group `to[i]`.
  virtual void merge(const Accumulator& other, const Row* from, const Row* to, int64_t n) = 0;
  /// The results, which lie in this accumulator or in the arena.
  virtual Vector finish(Arena& arena) = 0;
};

/// Orders floats as integers, and is its own inverse. Unlike keys, the two zeros stay apart.
inline int64_t flip_if_negative(int64_t bits) {
  return bits ^ (bits >> 63 & std::numeric_limits<int64_t>::max());
}

/// Throws InputError unless an accumulator computes the aggregate: len, nulls, sum, min, max,
/// nan_min, nan_max, first, last, first_valid, last_valid, var, quantile or nearest_quantile.
Type accumulated_type(const Aggregate& aggregate);
bool needs_positions(const Aggregate& aggregate);
std::unique_ptr<Accumulator> make_accumulator(const Aggregate& aggregate, bool has_keys,
                                              Budget& budget);

}  // namespace sunward::tables
