#include "sunward/analysis/bound/footprint.h"

#include <algorithm>
#include <numeric>

#include "sunward/core/graph/flat_indices.h"
#include "sunward/error.h"

namespace sunward::bound {
namespace {

using Factors = std::vector<Footprint::Factor>;

constexpr int64_t kMostRanges = int64_t{1} << 21;

/// Every sum of a value in `ranges` and one in `offsets`; nothing if those are too scattered.
std::optional<std::vector<Range>> shifted(const std::vector<Range>& ranges,
                                          const Progressions& offsets) {
  Progressions sums;
  for (const Range& range : ranges) {
    const bool fills_gaps = range.max - range.min + 1 >= offsets.step;
    const int64_t added = fills_gaps ? std::ssize(offsets.runs) : offsets.count();
    if (std::ssize(sums.runs) + added > kMostRanges) return std::nullopt;
    for (const Range& run : offsets.runs) {
      if (fills_gaps) sums.runs.push_back({range.min + run.min, range.max + run.max});
      for (int64_t by = run.min; !fills_gaps && by <= run.max; by += offsets.step) {
        sums.runs.push_back({range.min + by, range.max + by});
      }
    }
  }
  sums.normalize();
  return std::move(sums.runs);
}

/// Adds the offsets of these factors to `all`, unless they are too scattered.
void add_offsets(Factors factors, Progressions& all) {
  std::ranges::sort(factors, {}, [](const Footprint::Factor& f) { return f.offsets.step; });
  std::optional<std::vector<Range>> ranges = std::vector<Range>(1);
  for (const auto& factor : factors) {
    if (ranges) ranges = shifted(*ranges, factor.offsets);
  }
  if (!ranges || std::ssize(all.runs) > kMostRanges) return;
  all.runs.insert(all.runs.end(), ranges->begin(), ranges->end());
}

int64_t count_placed(std::vector<Factors> sets) {
  // A factor that all share, such as the rows of some slices of columns, only multiplies.
  int64_t shared = 1;
  for (const auto& factor : Factors(sets.front())) {
    const auto has_it = [&](const Factors& set) { return std::ranges::count(set, factor) > 0; };
    if (!std::ranges::all_of(sets, has_it)) continue;
    shared *= factor.offsets.count();
    for (Factors& set : sets) std::erase(set, factor);
  }
  Progressions all;
  for (Factors& set : sets) add_offsets(std::move(set), all);
  all.normalize();
  return shared * all.count();
}

}  // namespace

Footprint footprint_of(const Dims& dims, const Indices& indices, const Axes& axes,
                       const Indices& conditions, PointCounter& counter) {
  if (std::ranges::count(axes, Size(0), &Axis::extent) > 0) return {};
  const Dims strides = row_major_strides(dims);
  Indices formulas = indices;
  formulas.insert(formulas.end(), conditions.begin(), conditions.end());

  int64_t count = 1;
  Factors factors;
  for (const CoupledAxes& group : couple_axes(axes, formulas)) {
    Footprint::Factor factor;
    const size_t first = group.formulas.front();
    if (group.formulas.size() == 1 && first < dims.size() && group.axes.size() == 1 &&
        indices[first] == group.axes[0].index()) {
      const int64_t last = (group.axes[0].extent.value() - 1) * strides[first];
      factor = {uint64_t{1} << first, {std::max<int64_t>(strides[first], 1), {{0, last}}}};
    } else {
      Index offset;
      Indices own_conditions;
      for (const size_t f : group.formulas) {
        if (f >= dims.size()) {
          own_conditions.push_back(formulas[f]);
          continue;
        }
        offset = offset + formulas[f] * strides[f];
        factor.dims |= uint64_t{1} << f;
      }
      factor.offsets = counter.image(group.axes, own_conditions, offset.recombined());
    }
    count *= factor.offsets.count();
    if (factor.dims != 0) factors.push_back(std::move(factor));
  }
  return {count, std::move(factors)};
}

int64_t count_union(const std::vector<const Footprint*>& footprints, int64_t size) {
  int64_t largest = 0;
  for (const Footprint* footprint : footprints) largest = std::max(largest, footprint->count);
  if (largest == size || footprints.size() == 1) return largest;
  std::vector<Factors> placed;
  for (const Footprint* footprint : footprints) {
    if (footprint->count > 0 && footprint->factors) placed.push_back(*footprint->factors);
  }
  return placed.size() < 2 ? largest : std::max(largest, count_placed(std::move(placed)));
}

int64_t count_sums(std::span<const Steps> terms) {
  if (terms.size() == 2) {
    // Two pairs have the same sum if one trades b/g steps of a for a/g steps of b.
    const auto [a, b] = std::pair(terms[0], terms[1]);
    const int64_t divisor = a.stride == 1 || b.stride == 1 ? 1 : std::gcd(a.stride, b.stride);
    return (a.count * b.count) - (std::max<int64_t>(a.count - (b.stride / divisor), 0) *
                                  std::max<int64_t>(b.count - (a.stride / divisor), 0));
  }
  Factors factors;
  for (const auto [stride, count] : terms)
    factors.push_back({0, {stride, {{0, (count - 1) * stride}}}});
  Progressions all;
  add_offsets(std::move(factors), all);
  if (all.runs.empty())
    throw InputError("a window of three or more axes is too scattered to count");
  return all.count();
}

}  // namespace sunward::bound
