#include "sunward/analysis/bound/points.h"

#include <algorithm>
#include <optional>

#include "sunward/analysis/bound/exact.h"
#include "sunward/core/base/integers.h"
#include "sunward/core/graph/flat_indices.h"

namespace sunward::bound {
namespace {

constexpr int64_t kMostLinesToCount = int64_t{1} << 26;
constexpr int64_t kMostLinesToList = int64_t{1} << 20;

/// Cuts the points into lines along the longest axis in which all formulas are linear.
class Lines {
 public:
  Lines(const Axes& axes, const Indices& conditions, const Index& index)
      : flat_(axes), extents_(to_dims(extents_of(axes))) {
    const std::optional<size_t> along = longest_linear_axis(axes, conditions, index);
    if (along) length_ = std::exchange(extents_[*along], 1);
    const auto compile = [&](const Index& formula) {
      return Formula{flat_.add(formula), along ? formula.stride_of(axes[*along].name).value() : 0};
    };
    index_ = compile(index);
    for (const Index& condition : conditions) conditions_.push_back(compile(condition));
  }

  /// How much the index grows from one point of a line to the next.
  int64_t stride() const { return index_.stride; }

  bool more_than(int64_t limit) const {
    double lines = 1;
    for (const int64_t extent : extents_) lines *= static_cast<double>(extent);
    return lines > static_cast<double>(limit);
  }

  /// Calls `visit(the index at the first point, points)` for the first `limit` lines.
  template <class Visit>
  void for_each(int64_t limit, const Visit& visit) const {
    std::vector<int64_t> slots(extents_.size());
    do {
      flat_.evaluate(slots);
      const Range live = live_part(slots);
      if (live.min > live.max) continue;
      visit(slots[index_.slot] + (live.min * index_.stride), live.max - live.min + 1);
    } while (--limit > 0 && advance(slots));
  }

 private:
  struct Formula {
    FlatIndices::Slot slot = 0;
    int64_t stride = 0;
  };

  std::optional<size_t> longest_linear_axis(const Axes& axes, const Indices& conditions,
                                            const Index& index) const {
    std::optional<size_t> best;
    for (size_t a = 0; a < axes.size(); ++a) {
      const auto is_linear = [&](const Index& i) { return i.stride_of(axes[a].name).has_value(); };
      if (!is_linear(index) || !std::ranges::all_of(conditions, is_linear)) continue;
      if (!best || extents_[a] > extents_[*best]) best = a;
    }
    return best;
  }

  Range live_part(const std::vector<int64_t>& slots) const {
    Range live{0, length_ - 1};
    for (const auto& [slot, stride] : conditions_) {
      const int64_t at_start = slots[slot];
      if (stride > 0) live.min = std::max(live.min, ceil_div(-at_start, stride));
      if (stride < 0) live.max = std::min(live.max, floor_div(at_start, -stride));
      if (stride == 0 && at_start < 0) live.max = -1;
    }
    return live;
  }

  bool advance(std::vector<int64_t>& point) const {
    for (size_t a = extents_.size(); a-- > 0;) {
      if (++point[a] < extents_[a]) return true;
      point[a] = 0;
    }
    return false;
  }

  FlatIndices flat_;
  std::vector<int64_t> extents_;
  int64_t length_ = 1;
  Formula index_;
  std::vector<Formula> conditions_;
};

/// Joins two axes that together step evenly through `index`, as those of a reshape do.
bool join_two_axes(Axes& axes, const Indices& conditions, Index& index) {
  const auto free_stride = [&](const Axis& axis) -> int64_t {
    const auto uses_it = [&](const Index& condition) { return condition.uses(axis.name); };
    return std::ranges::any_of(conditions, uses_it) ? 0 : index.stride_of(axis.name).value_or(0);
  };
  for (Axis& inner : axes) {
    const int64_t small = free_stride(inner);
    for (auto outer = axes.begin(); small > 0 && outer != axes.end(); ++outer) {
      const int64_t large = free_stride(*outer);
      if (&*outer == &inner || large < small || large % small != 0) continue;
      if (large / small > inner.extent.value()) continue;
      index = index - inner.index() * small - outer->index() * large;
      inner.extent = inner.extent + (outer->extent - 1) * (large / small);
      index = index + inner.index() * small;
      axes.erase(outer);
      return true;
    }
  }
  return false;
}

Progressions list_values(Axes axes, const Indices& conditions, Index index) {
  while (join_two_axes(axes, conditions, index)) {
  }
  const Lines lines(axes, conditions, index);
  Progressions values{.step = std::max<int64_t>(std::abs(lines.stride()), 1)};
  lines.for_each(kMostLinesToList, [&](int64_t first, int64_t points) {
    const int64_t last = first + ((points - 1) * lines.stride());
    values.runs.push_back({std::min(first, last), std::max(first, last)});
  });
  values.normalize();
  values.runs.shrink_to_fit();
  return values;
}

std::string key_of(const Axes& axes, const Indices& formulas) {
  std::string key;
  for (const Axis& axis : axes) key += axis.name + '<' + axis.extent.text() + ';';
  for (const Index& formula : formulas) key += formula.text() + ';';
  return key;
}

}  // namespace

int64_t Progressions::count() const {
  int64_t count = 0;
  for (const Range& run : runs) count += ((run.max - run.min) / step) + 1;
  return count;
}

void Progressions::normalize() {
  const auto residue = [&](Range run) { return step == 1 ? 0 : floor_mod(run.min, step); };
  std::ranges::sort(runs, {}, [&](Range run) { return std::pair(residue(run), run.min); });
  size_t kept = 0;
  for (const Range run : runs) {
    Range* last = kept == 0 ? nullptr : &runs[kept - 1];
    if (last != nullptr && residue(*last) == residue(run) && run.min <= last->max + step) {
      last->max = std::max(last->max, run.max);
    } else {
      runs[kept++] = run;
    }
  }
  runs.resize(kept);
}

bool operator==(const Progressions& a, const Progressions& b) {
  const auto same = [](Range x, Range y) { return x.min == y.min && x.max == y.max; };
  return a.step == b.step && std::ranges::equal(a.runs, b.runs, same);
}

int64_t PointCounter::count(const Axes& axes, const Indices& conditions) {
  std::string key = key_of(axes, conditions);
  if (const auto found = counts_.find(key); found != counts_.end()) return found->second;
  const Lines lines(axes, conditions, 0);
  if (lines.more_than(kMostLinesToCount)) {
    throw InputError("its conditions tie together too many points; split their axes");
  }
  int64_t total = 0;
  lines.for_each(kMostLinesToCount,
                 [&](int64_t /*first*/, int64_t points) { total = exact_sum(total, points); });
  return counts_[std::move(key)] = total;
}

int64_t PointCounter::count_where(const Axes& axes, const Predicate& predicate) {
  if (predicate.never() || std::ranges::count(axes, Size(0), &Axis::extent) > 0) return 0;
  int64_t total = 1;
  for (const Axis& axis : axes) {
    if (!predicate.uses(axis.name)) total = exact_product(total, axis.extent.value());
  }
  for (const CoupledAxes& coupled : couple_axes(axes, predicate.non_negatives())) {
    Indices conditions;
    for (const size_t f : coupled.formulas) conditions.push_back(predicate.non_negatives()[f]);
    total = exact_product(total, count(coupled.axes, conditions));
  }
  return total;
}

const Progressions& PointCounter::image(const Axes& axes, const Indices& conditions,
                                        const Index& index) {
  std::string key = key_of(axes, conditions) + index.text();
  if (const auto found = images_.find(key); found != images_.end()) return found->second;
  return images_[std::move(key)] = list_values(axes, conditions, index);
}

}  // namespace sunward::bound
