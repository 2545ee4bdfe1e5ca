#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "sunward/analysis/bound/mapping/mapping.h"

namespace sunward::mapping {

/// Walks the loop nest and watches one operand at one level. It shares no arithmetic with the
/// model: a tile's size is that of the set of elements that its points touch.
class Simulator {
 public:
  int64_t read_bytes = 0;
  int64_t written_bytes = 0;
  int64_t buffer_bytes = 0;
  /// The points that each copy of the buffer works on.
  std::map<std::vector<int64_t>, int64_t> points;

  Simulator(const Workload& workload, const Mapping& mapping, size_t level, const Operand& operand)
      : operand_(operand), axes_(workload.statements[operand.statement].axes) {
    for (size_t outer = 0; outer <= level; ++outer) {
      const Level& own = mapping.levels[outer];
      for (const int axis : own.order) {
        if (axes_[axis]) loops_.push_back({axis, own.tiles[axis], own.spatial[axis]});
      }
    }
    for (int axis = 0; axis < workload.axis_count(); ++axis)
      box_.emplace_back(0, workload.sizes[axis]);
    walk(0);
  }

 private:
  using Box = std::vector<std::pair<int64_t, int64_t>>;
  struct Loop {
    int axis;
    int64_t tile;
    int64_t ways;
  };
  struct Copy {
    Box held;
    bool is_empty = true;
    std::set<Box> written;
  };

  void walk(size_t depth) {
    if (depth == loops_.size()) return visit();
    const auto [axis, tile, ways] = loops_[depth];
    const auto [begin, end] = box_[axis];
    for (int64_t step = begin; step < end; step += tile * ways) {
      for (int64_t way = 0; way < ways; ++way) {
        const int64_t start = step + (way * tile);
        box_[axis] = {start, std::min(start + tile, end)};
        place_.push_back(way);
        if (start < end) {
          walk(depth + 1);
        } else if (operand_.axes[axis]) {
          empty_the_copies_here();
        }
        place_.pop_back();
      }
    }
    box_[axis] = {begin, end};
  }

  void empty_the_copies_here() {
    for (auto& [place, copy] : copies_) {
      if (std::equal(place_.begin(), place_.end(), place.begin())) copy.is_empty = true;
    }
  }

  void visit() {
    Box tile = box_;
    int64_t count = 1;
    for (size_t axis = 0; axis < tile.size(); ++axis) {
      if (axes_[axis]) count *= tile[axis].second - tile[axis].first;
      if (!operand_.axes[axis]) tile[axis] = {0, 1};
    }
    points[place_] += count;
    Copy& copy = copies_[place_];
    if (!copy.is_empty && copy.held == tile) return;
    copy.held = tile;
    copy.is_empty = false;
    const int64_t bytes = elements_in(tile) * size_of(operand_.type);
    buffer_bytes = std::max(buffer_bytes, bytes);
    if (operand_.is_written) written_bytes += bytes;
    if (!operand_.is_written || !copy.written.insert(tile).second) read_bytes += bytes;
  }

  int64_t elements_in(const Box& tile) {
    const auto [known, is_new] = sizes_.try_emplace(tile);
    if (!is_new) return known->second;
    std::set<int64_t> elements;
    std::vector<int64_t> point;
    for (const auto& [begin, end] : tile) point.push_back(begin);
    for (size_t carry = 0; carry < tile.size();) {
      int64_t element = 0;
      for (const Subscript& subscript : operand_.subscripts) {
        element *= 1024;
        for (const auto& [axis, stride] : subscript.terms) element += stride * point[axis];
      }
      elements.insert(element);
      for (carry = 0; carry < tile.size() && ++point[carry] == tile[carry].second; ++carry)
        point[carry] = tile[carry].first;
    }
    return known->second = std::ssize(elements);
  }

  const Operand& operand_;
  AxisSet axes_;
  std::vector<Loop> loops_;
  Box box_;
  std::vector<int64_t> place_;
  std::map<std::vector<int64_t>, Copy> copies_;
  std::map<Box, int64_t> sizes_;
};

}  // namespace sunward::mapping
