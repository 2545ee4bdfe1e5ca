#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "sunward/core/graph/index.h"

namespace sunward::bound {

/// A set of integers, as disjoint runs `min, min + step, ..., max`.
struct Progressions {
  int64_t step = 1;
  std::vector<Range> runs;

  int64_t count() const;
  /// Sorts the runs, and joins those that overlap or touch.
  void normalize();
  friend bool operator==(const Progressions& a, const Progressions& b);
};

/// Questions about the points of some coupled axes at which all of some conditions are zero or
/// more. It visits all axes but one, takes that in closed form, and remembers its answers, since
/// the layers of a model repeat.
class PointCounter {
 public:
  /// Throws InputError if that would take more than a few seconds.
  int64_t count(const Axes& axes, const Indices& conditions);
  /// The same for any axes, coupled or not.
  int64_t count_where(const Axes& axes, const Predicate& predicate);
  /// The values that `index` takes. Where they are too scattered to list, only some of them.
  const Progressions& image(const Axes& axes, const Indices& conditions, const Index& index);

 private:
  std::unordered_map<std::string, int64_t> counts_;
  std::unordered_map<std::string, Progressions> images_;
};

}  // namespace sunward::bound
