#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "sunward/core/graph/flat_indices.h"

namespace sunward::interpreter {

/// The interpreter works on a block of up to this many points, its lanes, at a time.
constexpr int64_t kLanes = 512;

/// Lanes that are switched off may hold anything, so their arithmetic has to wrap.
constexpr int64_t wrapping_add(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}
constexpr int64_t wrapping_multiply(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

/// The values of indices over a block. Each is a base plus a part for each lane. From one block of
/// a sweep to the next, usually only the bases move, and the lanes' parts are not computed again.
class IndexLanes {
 public:
  struct Column {
    int64_t base = 0;
    std::vector<int64_t> lanes;  ///< Empty where the value is the same in all.
    Range spread;                ///< Of `lanes`.
    bool stale = true;           ///< `lanes` differ from those of the last block.
    Range made_for;              ///< The operands' bases for which `lanes` were computed.

    int64_t at(int64_t lane) const {
      return lanes.empty() ? base : wrapping_add(base, lanes[lane]);
    }
    Range range() const { return {wrapping_add(base, spread.min), wrapping_add(base, spread.max)}; }
  };

  explicit IndexLanes(const Axes& axes) : flat_(axes), columns_(axes.size()) {}

  FlatIndices::Slot add(const Index& index);

  /// Gives lane i the point at row-major `offsets[i]` of the axes from `first` on, which have
  /// the extents `dims`. The bases of the axes are added to that.
  void place_lanes(size_t first, std::span<const int64_t> dims, std::span<const int64_t> offsets);
  void set_base(size_t axis, int64_t base) { columns_[axis].base = base; }
  /// Brings every index up to date with the axes.
  void update();

  const Column& operator[](FlatIndices::Slot slot) const { return columns_[slot]; }

 private:
  void update_sum(const FlatIndices::Step& step, Column& result) const;
  void update_division(const FlatIndices::Step& step, Column& result) const;
  void update_lookup(const FlatIndices::Step& step, Column& result) const;
  void update_pair(const FlatIndices::Step& step, Column& result) const;

  FlatIndices flat_;
  std::vector<Column> columns_;
};

}  // namespace sunward::interpreter
