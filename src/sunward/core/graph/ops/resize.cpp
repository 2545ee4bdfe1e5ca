#include "sunward/core/graph/ops/resize.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>

#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/indexing.h"
#include "sunward/core/graph/ops/shapes.h"
#include "sunward/error.h"

namespace sunward::ops {
namespace {

constexpr int64_t kMaxTableSize = int64_t{1} << 22;
/// Filters up to this long are written out as one formula.
constexpr int64_t kMaxUnrolledTaps = 4;

/// One dimension of fixed extents.
struct Resampling {
  ResizedDim target;
  int64_t from = 0;
  int64_t to = 0;
  ResizeOptions options;

  double coordinate(int64_t output) const {
    const double place = target.coordinate(output, from, to);
    if (!std::isfinite(place)) throw InputError("resize expects a finite region and scale");
    return place;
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

/// One dimension at each value of the size symbol that its extents depend on, or else just once.
/// A table has `longest` entries for each.
struct Resamplings {
  ResizedDim target;
  std::vector<Resampling> by_size;
  int64_t longest = 0;
  Index first_entry;  ///< For the size of a call.

  int64_t entry_count() const { return std::ssize(by_size) * longest; }
};

Resamplings resamplings_of(const Builder& b, const Size& from, const ResizedDim& target,
                           const ResizeOptions& options) {
  std::vector<SizeSymbol> symbols = b.graph().symbols;
  std::erase_if(symbols, [&](const SizeSymbol& symbol) {
    return !from.uses(symbol.variable) && !target.extent.uses(symbol.variable);
  });
  if (symbols.size() > 1) {
    throw InputError(
        "resize expects extents from and to that depend on one range at most, found {}",
        text_of(b, {from, target.extent}));
  }
  const SizeSymbol symbol = symbols.empty() ? SizeSymbol() : symbols[0];
  const auto [least, most] = symbol.range;
  Resamplings all{target, {}, largest(target.extent), 0};
  expect_table_size(static_cast<double>(most - least + 1) * static_cast<double>(all.longest));
  all.first_entry = (Index::symbol(symbol.variable, symbol.range) - least) * all.longest;
  for (int64_t size = least; size <= most; ++size) {
    const int64_t length = from.substitute({{symbol.variable, size}}).value();
    const int64_t to = target.extent.substitute({{symbol.variable, size}}).value();
    if (length < 1 || to < 1) {
      throw InputError("resize expects positive extents, found {} to {}", length, to);
    }
    all.by_size.push_back({target, length, to, options});
  }
  return all;
}

/// The whole number of times that each element repeats, if that is all that happens.
std::optional<int64_t> repeat_count(const Size& from, const ResizedDim& target,
                                    const ResizeOptions& options) {
  const int64_t count = target.extent.range().max / std::max<int64_t>(from.range().max, 1);
  if (options.interpolation != Interpolation::nearest || count < 1 ||
      from * count != target.extent) {
    return std::nullopt;
  }
  for (const int64_t length : {from.range().min, from.range().max}) {
    const Resampling r{target, length, length * count, options};
    for (int64_t i = 0; i < std::min(r.to, kMaxTableSize); ++i) {
      if (r.clamped(r.coordinate(i)) != i / count) return std::nullopt;
    }
  }
  return count;
}

TensorId take_nearest(Builder& b, TensorId x, const Resamplings& all) {
  Dims positions;
  for (const Resampling& r : all.by_size) {
    for (int64_t i = 0; i < all.longest; ++i)
      positions.push_back(i < r.to ? r.clamped(r.coordinate(i)) : 0);
  }
  const TensorId table = b.constant(Array::of_integers(DType::i64, {all.entry_count()}, positions));
  const size_t dim = all.target.dim;
  if (all.by_size.size() == 1) return gather(b, x, table, dim);
  return b.map(replaced(b.shape(x), dim, all.target.extent), [&](const Indices& at) {
    const Expr position = b.at(table, {all.first_entry + at[dim]});
    return indirect_load(x, b.type(x), replaced(at, dim, 0), {dim}, {position});
  });
}

double filter_weight(double distance, const ResizeOptions& options) {
  if (options.interpolation == Interpolation::linear) return std::max(1 - distance, 0.0);
  const double a = options.cubic_coefficient;
  if (distance <= 1) return ((((a + 2) * distance) - (a + 3)) * distance * distance) + 1;
  return distance < 2 ? a * (distance - 1) * (distance - 2) * (distance - 2) : 0;
}

struct FilterTap {
  int64_t position = 0;
  double weight = 0;
};

/// The inputs that one output reads, with weights that sum to 1. Taps that repeat the edge stay
/// apart, since an infinity there gives NaN under weights of both signs.
std::vector<FilterTap> filter_of(const Resampling& r, double centre, double stretch,
                                 int64_t radius) {
  const double support = (r.options.interpolation == Interpolation::linear ? 1 : 2) * stretch;
  // A coordinate in fp32 may just miss its pixel. The cubic weights of the neighbours would then be
  // less than a framework's rounding of them, and their exact value is zero.
  constexpr double kLastPlaces = 0x1p-19;
  const bool is_on_pixel = r.options.interpolation == Interpolation::cubic &&
                           std::abs(centre - std::round(centre)) <= kLastPlaces;
  const double exact = is_on_pixel ? std::round(centre) : centre;
  std::vector<FilterTap> taps;
  double total = 0;
  for (int64_t offset = 1 - radius; offset <= radius; ++offset) {
    const double position = std::floor(centre) + static_cast<double>(offset);
    if (position <= centre - support || position > centre + support) continue;
    if (r.options.exclude_outside && !r.is_inside(position)) continue;
    const double weight = filter_weight(std::abs(position - exact) / stretch, r.options);
    taps.push_back({r.clamped(position), weight});
    total += weight;
  }
  if (taps.empty()) return {{r.clamped(centre), 0}};
  for (FilterTap& tap : taps) tap.weight /= total != 0 ? total : 1;
  return taps;
}

/// Spare taps share the heaviest one's work. A weight of zero would turn an infinity into NaN.
void fill_up(std::vector<FilterTap>& taps, size_t count) {
  FilterTap& heaviest = *std::ranges::max_element(taps, {}, &FilterTap::weight);
  FilterTap spare = heaviest;
  // A power of two leaves the weights' sum exact, and small shares add little error.
  spare.weight =
      std::ldexp(heaviest.weight, -static_cast<int>(std::bit_width(count - taps.size())));
  heaviest.weight -= spare.weight * static_cast<double>(count - taps.size());
  taps.resize(count, spare);
}

/// Both are [outputs, taps].
struct FilterTable {
  Array positions;
  Array weights;
};

FilterTable filter_table(const Resamplings& all, DType type) {
  const ResizeOptions& options = all.by_size[0].options;
  const double stretch = options.antialias ? std::max(all.target.stride, 1.0) : 1;
  const double radius =
      std::ceil((options.interpolation == Interpolation::linear ? 1 : 2) * stretch);
  expect_table_size(2 * radius * static_cast<double>(all.entry_count()));
  const auto count = static_cast<int64_t>(2 * radius);
  Dims positions;
  std::vector<double> weights;
  for (int64_t entry = 0; entry < all.entry_count(); ++entry) {
    const Resampling& r = all.by_size[entry / all.longest];
    const int64_t i = std::min(entry % all.longest, r.to - 1);
    std::vector<FilterTap> taps = r.target.keeps_places && r.from == r.to
                                      ? std::vector<FilterTap>{{i, 1}, {i, 0}}
                                      : filter_of(r, r.coordinate(i), stretch, count / 2);
    fill_up(taps, count);
    std::ranges::stable_sort(taps, {}, &FilterTap::position);
    for (const FilterTap& tap : taps) {
      positions.push_back(tap.position);
      weights.push_back(tap.weight);
    }
  }
  return {Array::of_integers(DType::i64, {all.entry_count(), count}, positions),
          Array::of_reals(type, {all.entry_count(), count}, weights)};
}

TensorId interpolate(Builder& b, TensorId x, const Resamplings& all) {
  if (!is_float(b.type(x))) {
    throw InputError("resize expects floats to interpolate, found {}", numpy_name_of(b.type(x)));
  }
  const FilterTable table = filter_table(all, b.type(x));
  const int64_t taps = table.weights.dims()[1];
  const TensorId positions = b.constant(table.positions);
  const TensorId weights = b.constant(table.weights);
  const size_t dim = all.target.dim;
  const auto term = [&](const Indices& at, const Index& tap) {
    const Expr position = b.at(positions, {all.first_entry + at[dim], tap});
    return indirect_load(x, b.type(x), replaced(at, dim, 0), {dim}, {position}) *
           b.at(weights, {all.first_entry + at[dim], tap});
  };
  const Shape shape = replaced(b.shape(x), dim, all.target.extent);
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

}  // namespace

TensorId resize(Builder& b, TensorId x, const std::vector<ResizedDim>& dims,
                const ResizeOptions& options) {
  const DType type = b.type(x);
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
    if (target.keeps_places && target.extent == from[target.dim]) {
      x = unary(b, x, [](const Expr& value) { return value + (value * like(value, 0)); });
      continue;
    }
    const Resamplings all = resamplings_of(b, from[target.dim], target, options);
    x = options.interpolation == Interpolation::nearest ? take_nearest(b, x, all)
                                                        : interpolate(b, widened(b, x), all);
  }
  if (b.shape(x) == shape) return cast_to(b, x, type);
  return b.map(shape, [&](Indices at) {
    for (size_t i = 0; i < at.size(); ++i) at[i] = at[i] / repeats[i];
    return b.at(x, at);
  });
}

}  // namespace sunward::ops
