#include "sunward/core/graph/ops/grid_sample.h"

#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/shapes.h"
#include "sunward/error.h"

namespace sunward::ops {
namespace {

constexpr double kCubicCoefficient = -0.75;
constexpr size_t kMaxSpatialRank = 3;

int64_t tap_count(Interpolation interpolation) {
  if (interpolation == Interpolation::nearest) return 1;
  return interpolation == Interpolation::linear ? 2 : 4;
}

/// From [-1, 1] to pixels.
Expr pixel_coordinate(const Expr& point, const Expr& extent, bool align_corners) {
  const Expr one = like(point, 1);
  return scaled(align_corners ? (point + one) * (extent - one) : (point + one) * extent - one, 0.5);
}

Expr folded_inside(const Expr& x, const Expr& extent, const GridOptions& options) {
  const Expr last = extent - like(x, 1);
  Expr inside = x;
  if (options.outside == Outside::reflection) {
    const Expr low = like(x, options.align_corners ? 0 : -0.5);
    const Expr width = options.align_corners ? apply(Op::max, last, like(x, 1)) : extent;
    const Expr along = apply(Op::rem, apply(Op::abs, x - low), width + width);
    inside = apply(Op::min, along, width + width - along) + low;
  }
  // NaN goes to the first pixel.
  return select(apply(Op::less, like(x, 0), inside), apply(Op::min, inside, last), like(x, 0));
}

Expr tap_weight(const Expr& distance, Interpolation interpolation) {
  const Expr one = like(distance, 1);
  if (interpolation == Interpolation::nearest) return one;
  if (interpolation == Interpolation::linear) return one - distance;
  const double a = kCubicCoefficient;
  const Expr near = (scaled(distance, a + 2) - like(one, a + 3)) * distance * distance + one;
  const Expr gap = distance - like(one, 2);
  return select(apply(Op::less_equal, distance, one), near, scaled(distance - one, a) * gap * gap);
}

/// The taps along one dimension, each [batch, points..., taps]. A tap that reads a zero outside
/// the input has the position -1.
struct Taps {
  TensorId positions = 0;
  TensorId weights = 0;
};

Taps taps_along(Builder& b, TensorId grid, int64_t which, const Size& length,
                const GridOptions& options) {
  const size_t last = b.shape(grid).size() - 1;
  const int64_t count = tap_count(options.interpolation);
  const Expr extent = number(b.type(grid), length);
  const TensorId centres = b.map(part(b.shape(grid), 0, last), [&](const Indices& at) {
    const Expr x = pixel_coordinate(b.at(grid, joined(at, {which})), extent, options.align_corners);
    // The cubic filter folds its taps and not its centre.
    const bool reflects = options.outside == Outside::reflection && !options.reflects_only_taps;
    const bool folds = (options.outside == Outside::border || reflects) && count < 4;
    return folds ? folded_inside(x, extent, options) : x;
  });
  const auto centre = [&](const Indices& at) { return b.at(centres, part(at, 0, last)); };
  const auto place = [&](const Indices& at) {
    if (count == 1) return apply(Op::round, centre(at));
    return apply(Op::floor, centre(at)) + number(b.type(grid), at[last] + 1 - (count / 2));
  };
  const Shape shape = replaced(b.shape(grid), last, count);
  const TensorId positions = b.map(shape, [&](const Indices& at) {
    const Expr inside = folded_inside(place(at), extent, options);
    if (options.outside != Outside::zeros) return cast(inside, DType::i64);
    return cast(select(apply(Op::equal, inside, place(at)), inside, like(inside, -1)), DType::i64);
  });
  const TensorId weights = b.map(shape, [&](const Indices& at) {
    return tap_weight(apply(Op::abs, place(at) - centre(at)), options.interpolation);
  });
  return {positions, weights};
}

}  // namespace

TensorId grid_sample(Builder& b, TensorId x, TensorId grid, const GridOptions& options) {
  const Shape from = expect_min_rank(b, "grid sample", x, 3);
  const size_t rank = from.size() - 2;
  if (rank > kMaxSpatialRank || !is_float(b.type(x))) {
    throw InputError("grid sample expects floats with up to {} spatial dimensions, found {}{}",
                     kMaxSpatialRank, numpy_name_of(b.type(x)), text_of(b, from));
  }
  const Shape points = part(expect_rank(b, "grid sample", grid, from.size()), 1, rank + 1);
  expect_shape(b, "grid sample", "a grid", b.shape(grid),
               joined(joined({from[0]}, points), {static_cast<int64_t>(rank)}));
  const TensorId wide = widened(b, grid);
  std::vector<Taps> taps;
  taps.reserve(rank);
  for (size_t i = 0; i < rank; ++i) {
    taps.push_back(taps_along(b, wide, static_cast<int64_t>(rank - 1 - i), from[i + 2], options));
  }
  const auto term = [&](const Indices& at, const Indices& over) {
    std::vector<Expr> positions;
    Expr weight;
    Expr lowest;
    for (size_t i = 0; i < rank; ++i) {
      const Indices tap = joined(joined({at[0]}, part(at, 2)), {over[i]});
      const Expr position = b.at(taps[i].positions, tap);
      positions.push_back(options.outside == Outside::zeros ? relu(position) : position);
      lowest = i == 0 ? position : apply(Op::min, lowest, position);
      weight = i == 0 ? b.at(taps[i].weights, tap) : weight * b.at(taps[i].weights, tap);
    }
    Expr value = indirect_load(x, b.type(x), joined(part(at, 0, 2), Indices(rank)),
                               dims_between(2, from.size()), positions);
    if (options.outside == Outside::zeros) {
      value = select(apply(Op::less, lowest, index_value(0)), like(value, 0), value);
    }
    return Builder::Term{cast(value, weight.type()) * weight};
  };
  const Shape filter(rank, tap_count(options.interpolation));
  return cast_to(b, b.reduce(Reducer::sum, joined(part(from, 0, 2), points), filter, term),
                 b.type(x));
}

}  // namespace sunward::ops
