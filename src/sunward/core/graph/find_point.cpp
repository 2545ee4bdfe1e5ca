#include "sunward/core/graph/find_point.h"

#include <algorithm>
#include <vector>

#include "sunward/array.h"
#include "sunward/core/graph/flat_indices.h"

namespace sunward {
namespace {

using Outcome = PointSearch::Outcome;
using Box = std::vector<Range>;

constexpr int64_t kEffortToCompare = int64_t{1} << 24;

bool has_symbols(const CoupledAxes& group, const Indices& conditions) {
  bool found = std::ranges::any_of(group.axes, [](auto& a) { return !a.extent.is_constant(); });
  for (const size_t i : group.formulas) {
    conditions[i].for_each_atom([&](const Atom& a) { found |= a.kind == Atom::Kind::symbol; });
  }
  return found;
}

Outcome search(const CoupledAxes& group, const Indices& conditions, int64_t& effort,
               std::map<std::string, int64_t>& point) {
  FlatIndices flat(group.axes);
  std::vector<FlatIndices::Slot> slots;
  slots.reserve(group.formulas.size());
  for (const size_t i : group.formulas) slots.push_back(flat.add(conditions[i]));
  std::vector<Box> boxes(1);
  for (const Axis& axis : group.axes) boxes[0].push_back({0, axis.extent.value() - 1});

  std::vector<Range> ranges;
  while (!boxes.empty()) {
    effort -= std::ssize(flat.steps());
    if (effort < 0) return Outcome::gave_up;
    Box box = std::move(boxes.back());
    boxes.pop_back();
    ranges = box;
    flat.evaluate(ranges);
    if (std::ranges::any_of(slots, [&](auto slot) { return ranges[slot].max < 0; })) continue;
    if (std::ranges::all_of(slots, [&](auto slot) { return ranges[slot].min >= 0; })) {
      for (size_t a = 0; a < box.size(); ++a) point[group.axes[a].name] = box[a].min;
      return Outcome::found;
    }
    Range& widest = *std::ranges::max_element(box, {}, [](Range r) { return r.max - r.min; });
    const Range whole = widest;
    const int64_t middle = whole.min + ((whole.max - whole.min) / 2);
    widest = {middle + 1, whole.max};
    boxes.push_back(box);
    widest = {whole.min, middle};
    boxes.push_back(std::move(box));
  }
  return Outcome::none;
}

/// Each lookup becomes an axis of its own, over its range.
PointSearch find_point_for_any_data(Axes axes, Indices conditions, int64_t& effort) {
  for (Index& condition : conditions) {
    condition = condition.replace_lookups([&](const Atom& lookup) {
      const Axis axis{lookup.text, lookup.range.max - lookup.range.min + 1};
      if (std::ranges::count(axes, axis) == 0) axes.push_back(axis);
      return axis.index() + lookup.range.min;
    });
  }
  return find_point(axes, conditions, effort);
}

}  // namespace

PointSearch find_point(const Axes& axes, const Indices& conditions, int64_t& effort) {
  if (std::ranges::any_of(conditions, &Index::reads_tables))
    return find_point_for_any_data(axes, conditions, effort);
  if (std::ranges::any_of(axes, [](const Axis& axis) { return axis.extent.range().max <= 0; })) {
    return {Outcome::none};
  }
  PointSearch result;
  for (const CoupledAxes& group : couple_axes(axes, conditions)) {
    const Outcome outcome = has_symbols(group, conditions)
                                ? Outcome::depends_on_sizes
                                : search(group, conditions, effort, result.point);
    if (outcome == Outcome::none) return {Outcome::none};
    result.outcome = std::max(result.outcome, outcome);
  }
  return result;
}

bool always_equal(const Size& a, const Size& b) {
  if (a == b) return true;
  const Size difference = a - b;
  const Range values = difference.range();
  if (values.min > 0 || values.max < 0) return false;
  Axes axes;
  Substitution as_axes;
  bool is_searchable = true;
  difference.for_each_atom([&](const Atom& atom) {
    is_searchable &= atom.kind == Atom::Kind::minimum || atom.right.is_constant();
    if (atom.kind != Atom::Kind::symbol || as_axes.contains(atom.text)) return;
    axes.push_back({atom.text, atom.range.max - atom.range.min + 1});
    as_axes[atom.text] = axes.back().index() + atom.range.min;
  });
  if (!is_searchable || values.max > kMaxElements || values.min < -kMaxElements) return false;
  const Index excess = difference.substitute(as_axes);
  int64_t effort = kEffortToCompare;
  return find_point(axes, {excess - 1}, effort).outcome == Outcome::none &&
         find_point(axes, {-excess - 1}, effort).outcome == Outcome::none;
}

}  // namespace sunward
