#include "sunward/core/graph/ops/patches.h"

#include <algorithm>

#include "sunward/core/graph/ops/convolution.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/views.h"
#include "sunward/error.h"

namespace sunward::ops {
namespace {

/// x[image, channel] at a point between its pixels.
Expr bilinear_at(const Builder& b, TensorId x, const Indices& plane,
                 const std::vector<Expr>& point) {
  const Shape shape = b.shape(x);
  Expr sum = like(point[0], 0);
  for (int corner = 0; corner < 4; ++corner) {
    Expr weight = like(sum, 1);
    Expr is_inside = constant(DType::boolean, 1.0);
    std::vector<Expr> position;
    for (int dim = 0; dim < 2; ++dim) {
      const Expr place = apply(Op::floor, point[dim]) + like(sum, (corner >> dim) & 1);
      const Expr nearest = apply(Op::min, relu(place), number(sum.type(), shape[dim + 2] - 1));
      weight = weight * (like(sum, 1) - apply(Op::abs, place - point[dim]));
      is_inside = apply(Op::bit_and, is_inside, apply(Op::equal, nearest, place));
      position.push_back(cast(nearest, DType::i64));
    }
    const Expr pixel = indirect_load(x, b.type(x), joined(plane, {0, 0}), {2, 3}, position);
    sum = sum + select(is_inside, weight * pixel, like(sum, 0));
  }
  return sum;
}

}  // namespace

TensorId add_patches(Builder& b, TensorId patches, const Shape& extents, const Window& window) {
  const Shape from = expect_rank(b, "adding patches", patches, 3);
  const auto is_usable = [](const WindowDim& dim) {
    return std::min({dim.size, dim.stride, dim.dilation}) > 0;
  };
  if (extents.size() != window.size() || !std::ranges::all_of(window, is_usable))
    throw InputError("adding patches expects a positive size, stride and dilation for each extent");
  const Shape taps = sizes_of(window);
  const Shape shape = joined({from[0], from[1] / product(taps)}, extents);
  const Shape places = slide_extents(b, shape, window);
  expect_shape(b, "adding patches", "patches", from,
               {from[0], shape[1] * product(taps), product(places)});
  const TensorId x =
      reshape(b, widened(b, patches), joined(joined(part(shape, 0, 2), taps), places));
  const TensorId sums =
      b.reduce(Reducer::sum, shape, taps, [&](const Indices& at, const Indices& over) {
        Indices source = joined(part(at, 0, 2), over);
        Predicate meets;
        for (size_t i = 0; i < window.size(); ++i) {
          const Index start = at[i + 2] - window[i].source(0, over[i]);
          source.push_back(start / window[i].stride);
          meets = meets & Predicate::inside(source.back(), places[i]) &
                  Predicate::at_least(0, start % window[i].stride);
        }
        return Builder::Term{b.graph().at(x, source, meets)};
      });
  return cast_to(b, sums, b.type(patches));
}

TensorId overlap_add(Builder& b, TensorId frames, size_t dim, int64_t step, const Size& length) {
  const Shape from = expect_min_rank(b, "overlap-add", frames, dim + 2);
  const Shape outer = part(from, 0, from.size() - 1);
  // In blocks of one step, each frame adds a run of its own elements to a block.
  const Size blocks = ceil_quotient(length, step);
  const Shape shape = joined(joined(part(outer, 0, dim), {blocks, step}), part(outer, dim + 1));
  const TensorId sums =
      b.reduce(Reducer::sum, shape, {ceil_quotient(from.back(), step)},
               [&](const Indices& at, const Indices& over) {
                 const Index frame = at[dim] - over[0];
                 const Index place = (over[0] * step) + at[dim + 1];
                 const Indices source =
                     joined(joined(part(at, 0, dim), {frame}), joined(part(at, dim + 2), {place}));
                 return Builder::Term{b.graph().at(
                     frames, source,
                     Predicate::inside(frame, from[dim]) & Predicate::below(place, from.back()))};
               });
  return slice(b, reshape(b, sums, replaced(outer, dim, blocks * step)), {{dim, 0, length}});
}

TensorId deformable_convolution(Builder& b, TensorId x, TensorId weight,
                                std::optional<TensorId> bias, const Window& window, int64_t groups,
                                const Deformation& deformation) {
  constexpr std::string_view kName = "a deformable convolution";
  expect_rank(b, kName, x, 4);
  const Shape from = expect_window(b, kName, x, window);
  const Shape taps = sizes_of(window);
  const Shape places = slide_extents(b, from, window);
  if (deformation.groups < 1 || from[1] % deformation.groups != 0)
    throw InputError("{} expects groups of offsets that divide the channels", kName);
  const Size moved = product(taps) * deformation.groups;
  expect_shape(b, kName, "offsets", b.shape(deformation.offsets),
               joined({from[0], 2 * moved}, places));
  if (deformation.masks)
    expect_shape(b, kName, "masks", b.shape(*deformation.masks), joined({from[0], moved}, places));
  const TensorId image = widened(b, x);
  const DType type = b.type(image);
  const TensorId samples =
      b.map(joined(joined(part(from, 0, 2), taps), places), [&](const Indices& at) {
        const Index tap = (at[1] / (from[1] / deformation.groups) * product(taps)) +
                          flatten(part(at, 2, 4), taps);
        const auto own = [&](TensorId id, const Index& channel) {
          return cast(b.at(id, {at[0], channel, at[4], at[5]}), type);
        };
        std::vector<Expr> point;
        for (int dim = 0; dim < 2; ++dim) {
          point.push_back(number(type, window[dim].source(at[dim + 4], at[dim + 2])) +
                          own(deformation.offsets, (2 * tap) + dim));
        }
        const Expr value = bilinear_at(b, image, part(at, 0, 2), point);
        return cast(deformation.masks ? value * own(*deformation.masks, tap) : value, b.type(x));
      });
  const Shape filter = b.shape(weight);
  return convolution(b, reshape(b, samples, joined({from[0], from[1] * product(taps)}, places)),
                     reshape(b, weight, {filter[0], product(part(filter, 1)), 1, 1}), bias,
                     Window(2), groups);
}

}  // namespace sunward::ops
