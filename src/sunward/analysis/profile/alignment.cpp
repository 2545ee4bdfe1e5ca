#include "sunward/analysis/profile/alignment.h"

#include <algorithm>

namespace sunward::profile {
namespace {

constexpr size_t kReach = 256;

/// For the ends of the lists from each pair of places near the diagonal: their most likeness.
class Band {
 public:
  Band(size_t rows, size_t columns)
      : rows_(rows),
        columns_(columns),
        reach_(kReach + (columns / rows)),
        best_(rows * 2 * reach_) {}

  size_t first(size_t row) const { return std::max(row * columns_ / rows_, reach_) - reach_; }
  size_t end(size_t row) const { return std::min(first(row) + (2 * reach_), columns_); }
  void set(size_t row, size_t column, int value) { best_[place(row, column)] = value; }

  /// Left of the band, the columns up to it are skipped. Right of it there is nothing.
  int at(size_t row, size_t column) const {
    return row == rows_ || column >= end(row) ? 0 : best_[place(row, std::max(column, first(row)))];
  }

 private:
  size_t place(size_t row, size_t column) const { return (row * 2 * reach_) + column - first(row); }

  size_t rows_;
  size_t columns_;
  size_t reach_;
  std::vector<int> best_;
};

}  // namespace

std::vector<std::pair<size_t, size_t>> align(size_t first_count, size_t second_count,
                                             const std::function<int(size_t, size_t)>& likeness) {
  if (first_count == 0 || second_count == 0) return {};
  Band band(first_count, second_count);
  for (size_t i = first_count; i-- > 0;) {
    for (size_t j = band.end(i); j-- > band.first(i);) {
      band.set(
          i, j,
          std::max({likeness(i, j) + band.at(i + 1, j + 1), band.at(i + 1, j), band.at(i, j + 1)}));
    }
  }
  std::vector<std::pair<size_t, size_t>> pairs;
  for (size_t i = 0, j = 0; i < first_count && j < second_count;) {
    j = std::max(j, band.first(i));
    if (const int own = likeness(i, j); own > 0 && own + band.at(i + 1, j + 1) == band.at(i, j)) {
      pairs.emplace_back(i++, j++);
    } else {
      ++(band.at(i + 1, j) >= band.at(i, j + 1) ? i : j);
    }
  }
  return pairs;
}

}  // namespace sunward::profile
