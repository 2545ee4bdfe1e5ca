#include "sunward/graph/ops/resize.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "sunward/base/error.h"
#include "sunward/graph/ops/elementwise.h"
#include "sunward/graph/ops/indexing.h"
#include "sunward/graph/ops/shapes.h"

namespace sunward::ops {
namespace {

constexpr int64_t kMaxTableSize = int64_t{1} << 22;
/// Filters up to this long are written out as one formula.
constexpr int64_t kMaxUnrolledTaps = 4;

/// One dimension of fixed extents, with its scale resolved.
struct Resampling {
  ResizedDim target;
  int64_t from = 0;
  int64_t to = 0;
  ResizeOptions options;

  double coordinate(int64_t output) const {
    const auto x = static_cast<double>(output);
    const auto length = static_cast<double>(from);
    const auto last = static_cast<double>(to - 1);
    const double exact_extent = target.scale * length;
    const double centred = ((x + 0.5) / target.scale) - 0.5;
    switch (options.alignment) {
      case Alignment::half_pixel: return centred;
      case Alignment::half_pixel_symmetric:
        return centred + (length / 2 * (1 - (static_cast<double>(to) / exact_extent)));
      case Alignment::pytorch_half_pixel: return to > 1 ? centred : 0;
      case Alignment::align_corners: return to > 1 ? x * (length - 1) / last : 0;
      case Alignment::asymmetric: return x / target.scale;
      case Alignment::tf_half_pixel_for_nn: return centred + 0.5;
      case Alignment::crop: break;
    }
    const double along = to > 1 ? x / last : 0.5;
    return (target.start + (along * (target.end - target.start))) * (length - 1);
  }

  int64_t clamped(double position) const {
    return static_cast<int64_t>(std::clamp(position, 0.0, static_cast<double>(from - 1)));
  }

  bool is_inside(double position) const {
    return position >= 0 && position <= static_cast<double>(from - 1);
  }
};

void expect_table_size(double size) {
  if (size <= kMaxTableSize) return;
  throw InputError("resize expects at most {} taps along a dimension, found {}", kMaxTableSize,
                   size);
}

Resampling resampling_of(const Size& from, ResizedDim target, const ResizeOptions& options) {
  const int64_t length = from.value();
  const int64_t to = target.extent.value();
  if (target.scale == 0) target.scale = static_cast<double>(to) / static_cast<double>(length);
  if (length < 1 || to < 1 || !std::isnormal(target.scale) ||
      !std::isfinite(target.end - target.start)) {
    throw InputError("resize expects positive extents and a finite region, found {} to {}", length,
                     to);
  }
  expect_table_size(static_cast<double>(to));
  return {target, length, to, options};
}

double rounded(double coordinate, Rounding rounding) {
  // A coordinate that is meant to be whole, or a half, may be off by a rounding error.
  const double halves = std::round(coordinate * 2) / 2;
  if (std::abs(coordinate - halves) < 1e-9) coordinate = halves;
  switch (rounding) {
    case Rounding::half_down: return std::ceil(coordinate - 0.5);
    case Rounding::half_up: return std::floor(coordinate + 0.5);
    case Rounding::floor: return std::floor(coordinate);
    case Rounding::ceil: break;
  }
  return std::ceil(coordinate);
}

/// Whether growing by a whole factor does nothing but repeat each element.
bool upsampling_repeats(int64_t factor, const ResizeOptions& options) {
  if (factor == 1) return true;
  if (options.interpolation != Interpolation::nearest) return false;
  switch (options.alignment) {
    case Alignment::align_corners:
    case Alignment::crop: return false;
    case Alignment::tf_half_pixel_for_nn: return options.rounding == Rounding::floor;
    case Alignment::asymmetric:
      return options.rounding == Rounding::floor ||
             (options.rounding == Rounding::half_down && factor == 2);
    default: return options.rounding <= Rounding::half_up;
  }
}

/// The whole number of times that each element repeats, if that is all that happens.
std::optional<int64_t> repeat_count(const Size& from, const ResizedDim& target,
                                    const ResizeOptions& options) {
  if (options.alignment == Alignment::crop) return std::nullopt;
  const int64_t count = target.extent.range().max / std::max<int64_t>(from.range().max, 1);
  if (count < 1 || from * count != target.extent) return std::nullopt;
  if (target.scale != 0 && target.scale != static_cast<double>(count)) return std::nullopt;
  return upsampling_repeats(count, options) ? std::optional(count) : std::nullopt;
}

TensorId take_nearest(Builder& b, TensorId x, const Resampling& r) {
  Dims positions(r.to);
  for (int64_t i = 0; i < r.to; ++i) {
    positions[i] = r.clamped(rounded(r.coordinate(i), r.options.rounding));
  }
  return gather(b, x, b.constant(Array::of_integers(DType::i64, {r.to}, positions)), r.target.dim);
}

double filter_weight(double distance, const ResizeOptions& options) {
  if (options.interpolation == Interpolation::linear) return std::max(1 - distance, 0.0);
  const double a = options.cubic_coefficient;
  if (distance <= 1) return ((((a + 2) * distance) - (a + 3)) * distance * distance) + 1;
  return distance < 2 ? a * (distance - 1) * (distance - 2) * (distance - 2) : 0;
}

/// Both are [outputs, taps].
struct FilterTable {
  Array positions;
  Array weights;
};

FilterTable filter_table(const Resampling& r, DType type) {
  const double squeeze = r.options.antialias ? std::min(r.target.scale, 1.0) : 1;
  const double radius =
      std::ceil((r.options.interpolation == Interpolation::linear ? 1 : 2) / squeeze);
  expect_table_size(2 * radius * static_cast<double>(r.to));
  const auto taps = static_cast<int64_t>(2 * radius);
  Dims positions;
  std::vector<double> weights;
  for (int64_t i = 0; i < r.to; ++i) {
    const double centre = r.coordinate(i);
    double total = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const double position = std::floor(centre) - radius + 1 + static_cast<double>(tap);
      const bool dropped = r.options.exclude_outside && !r.is_inside(position);
      positions.push_back(r.clamped(position));
      weights.push_back(dropped ? 0
                                : filter_weight(std::abs(position - centre) * squeeze, r.options));
      total += weights.back();
    }
    for (int64_t tap = 0; tap < taps && total != 0; ++tap) weights[(i * taps) + tap] /= total;
  }
  return {Array::of_integers(DType::i64, {r.to, taps}, positions),
          Array::of_reals(type, {r.to, taps}, weights)};
}

TensorId interpolate(Builder& b, TensorId x, const Resampling& r) {
  if (!is_float(b.type(x))) {
    throw InputError("resize expects floats to interpolate, found {}", numpy_name_of(b.type(x)));
  }
  const FilterTable table = filter_table(r, b.type(x));
  const int64_t taps = table.weights.dims()[1];
  const TensorId positions = b.constant(table.positions);
  const TensorId weights = b.constant(table.weights);
  const size_t dim = r.target.dim;
  const auto term = [&](const Indices& at, const Index& tap) {
    const Expr position = b.at(positions, {at[dim], tap});
    return indirect_load(x, b.type(x), replaced(at, dim, 0), {dim}, {position}) *
           b.at(weights, {at[dim], tap});
  };
  const Shape shape = replaced(b.shape(x), dim, r.to);
  if (taps > kMaxUnrolledTaps) {
    return b.reduce(Reducer::sum, shape, {taps}, [&](const Indices& at, const Indices& over) {
      return Builder::Term{term(at, over[0])};
    });
  }
  return b.map(shape, [&](const Indices& at) {
    Expr sum = term(at, 0);
    for (int64_t tap = 1; tap < taps; ++tap) sum = sum + term(at, tap);
    return sum;
  });
}

TensorId fill_outside(Builder& b, TensorId x, const Resampling& r) {
  Dims inside(r.to);
  for (int64_t i = 0; i < r.to; ++i) inside[i] = r.is_inside(r.coordinate(i)) ? 1 : 0;
  const TensorId mask = b.constant(Array::of_integers(DType::boolean, {r.to}, inside));
  return b.map(b.shape(x), [&](const Indices& at) {
    return select(b.at(mask, {at[r.target.dim]}), b.at(x, at), constant(b.type(x), r.options.fill));
  });
}

}  // namespace

TensorId resize(Builder& b, TensorId x, const std::vector<ResizedDim>& dims,
                const ResizeOptions& options) {
  const Shape from = b.shape(x);
  Shape shape = from;
  Dims repeats(from.size(), 1);
  // Inner dimensions are the dearest to gather along, so they go while the tensor is smallest.
  std::vector<ResizedDim> order = dims;
  std::ranges::sort(order, {}, [&](const ResizedDim& target) {
    const bool grows = (target.extent - from.at(target.dim)).never_negative();
    return std::pair(grows, grows ? from.size() - target.dim : target.dim);
  });
  for (const ResizedDim& target : order) {
    shape.at(target.dim) = target.extent;
    if (const auto count = repeat_count(from[target.dim], target, options)) {
      repeats[target.dim] = *count;
      continue;
    }
    const Resampling r = resampling_of(from[target.dim], target, options);
    x = options.interpolation == Interpolation::nearest ? take_nearest(b, x, r)
                                                        : interpolate(b, x, r);
    if (options.alignment == Alignment::crop) x = fill_outside(b, x, r);
  }
  if (b.shape(x) == shape) return x;
  return b.map(shape, [&](Indices at) {
    for (size_t i = 0; i < at.size(); ++i) at[i] = at[i] / repeats[i];
    return b.at(x, at);
  });
}

}  // namespace sunward::ops
