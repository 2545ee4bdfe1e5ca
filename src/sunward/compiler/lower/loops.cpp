#include "sunward/compiler/lower/loops.h"

#include <algorithm>

#include "sunward/core/base/integers.h"

namespace sunward::tile {

const Axis* vector_axis(const TileAxes& axes) {
  const auto found = std::ranges::find(axes, Mode::vector, &TileAxis::mode);
  return found == axes.end() ? nullptr : &found->axis;
}

TileAxes without_vector(TileAxes axes) {
  std::erase_if(axes, [](const TileAxis& own) { return own.mode == Mode::vector; });
  return axes;
}

Predicate take_conditions(Predicate& predicate, const std::string& variable) {
  Predicate taken;
  Predicate left;
  for (const Index& margin : predicate.non_negatives()) {
    Predicate& side = margin.uses(variable) ? taken : left;
    side = side & Predicate::at_least(margin, 0);
  }
  predicate = left;
  return taken;
}

Block nest_loops(const TileAxes& loops, Predicate domain, std::vector<Expr> prefetches,
                 Block body) {
  const auto add_prefetches = [&](const std::function<bool(const Expr&)>& belongs) {
    const auto rest = std::ranges::stable_partition(prefetches, belongs);
    for (auto hint = prefetches.begin(); hint != rest.begin(); ++hint) {
      body.emplace_back(Prefetch{*hint});
    }
    prefetches.erase(prefetches.begin(), rest.begin());
  };
  for (auto own = loops.rbegin(); own != loops.rend(); ++own) {
    const Axis& axis = own->axis;
    if (axis.extent == 1) continue;
    add_prefetches([&](const Expr& hint) { return uses(hint, axis.name); });
    body = {For{axis.name, 0, axis.extent, own->mode == Mode::unrolled,
                only_if(take_conditions(domain, axis.name), std::move(body))}};
  }
  add_prefetches([](const Expr&) { return true; });
  return only_if(domain, std::move(body));
}

std::set<int64_t> breakpoints(const std::vector<Expr>& values, const Axis& axis) {
  // More guarded pieces than this in one row are left to masks.
  constexpr size_t kMostSegments = 64;
  const int64_t extent = axis.extent.value();
  std::set<int64_t> points{0, extent};
  std::vector<Expr> parts;
  for (const Expr& value : values) std::ranges::copy(post_order(value), std::back_inserter(parts));
  for (const Expr& part : parts) {
    for (const Index& margin : part->guard.non_negatives()) {
      const int64_t slope = margin.stride_of(axis.name).value_or(0);
      if (slope == 0 || margin.terms().size() != 1) continue;
      const int64_t offset = margin.constant_term();
      const int64_t point = slope > 0 ? ceil_div(-offset, slope) : floor_div(offset, -slope) + 1;
      points.insert(std::clamp<int64_t>(point, 0, extent));
    }
  }
  return points.size() > kMostSegments ? std::set<int64_t>{0, extent} : points;
}

Expr reduction_identity(const Operation& operation) {
  const DType type = operation.value.type();
  return constant(type, identity_of(operation.reducer.value(), type));
}

}  // namespace sunward::tile
