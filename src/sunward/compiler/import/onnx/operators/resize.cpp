#include "sunward/core/graph/ops/resize.h"

#include <algorithm>
#include <cmath>

#include "sunward/compiler/import/onnx/operators.h"
#include "sunward/core/graph/ops/grid_sample.h"

namespace sunward::onnx {
namespace {

using ops::DimList;
using ops::Interpolation;

enum class Alignment : uint8_t {
  half_pixel,
  half_pixel_symmetric,
  pytorch_half_pixel,
  align_corners,
  asymmetric,
  tf_half_pixel_for_nn,
  crop,  ///< The corners of a region align, and what falls outside the input is filled.
};

enum class Rounding : uint8_t { half_down, half_up, floor, ceil };
enum class Aspect : uint8_t { stretch, not_larger, not_smaller };

/// One dimension. Its coordinates are rounded step by step as in ONNX Runtime, since one bit can
/// choose the pixel.
struct Target {
  size_t dim = 0;
  Size extent;
  float given_scale = 0;  ///< Output over input. The extents give it if it is 0.
  Alignment alignment = Alignment::asymmetric;
  /// The region for Alignment::crop, as fractions of the input.
  float start = 0;
  float end = 1;

  float scale(int64_t from, int64_t to) const {
    return given_scale != 0 ? given_scale : static_cast<float>(to) / static_cast<float>(from);
  }

  float coordinate(int64_t output, int64_t from, int64_t to) const {
    const auto x = static_cast<float>(output);
    const auto length = static_cast<float>(from);
    const auto last = static_cast<float>(to - 1);
    const float factor = scale(from, to);
    const float centre = (x + 0.5F) / factor;
    switch (alignment) {
      case Alignment::half_pixel: return centre - 0.5F;
      case Alignment::half_pixel_symmetric: {
        const float offset = length / 2 * (1 - (static_cast<float>(to) / (factor * length)));
        return static_cast<float>(offset + ((x + 0.5) / factor) - 0.5);
      }
      case Alignment::pytorch_half_pixel: return to > 1 ? centre - 0.5F : 0;
      case Alignment::align_corners: return to > 1 ? x * (length - 1) / last : 0;
      case Alignment::asymmetric: return x / factor;
      case Alignment::tf_half_pixel_for_nn: return centre;
      case Alignment::crop: break;
    }
    if (to == 1) return 0.5F * (start + end) * (length - 1);
    const float first = start * (length - 1);
    return first + (x * (end - start) * (length - 1) / last);
  }
};
using Targets = std::vector<Target>;

double nearest_pixel(float coordinate, Rounding rounding) {
  // ONNX Runtime takes what is this close to a half for a tie.
  constexpr float kTie = 1e-6F;
  const bool is_tie = std::abs(coordinate - std::floor(coordinate) - 0.5F) <= kTie;
  if (rounding <= Rounding::half_up && !is_tie) return std::round(coordinate);
  const bool goes_up = rounding == Rounding::half_up || rounding == Rounding::ceil;
  return goes_up ? std::ceil(coordinate) : std::floor(coordinate);
}

ops::ResizedDim resized_dim(const Target& target, const Size& extent, Rounding rounding,
                            const ops::ResizeOptions& options) {
  const auto coordinate = [=](int64_t output, int64_t from, int64_t to) -> double {
    const float place = target.coordinate(output, from, to);
    if (options.interpolation == Interpolation::nearest) return nearest_pixel(place, rounding);
    const bool clamps = options.interpolation == Interpolation::linear && !options.antialias;
    return clamps ? std::clamp(place, 0.0F, static_cast<float>(from - 1)) : place;
  };
  return {target.dim, target.extent, coordinate,
          options.antialias ? 1 / target.scale(extent.value(), target.extent.value()) : 1};
}

/// A scale of 1 is a copy in every alignment. So is any scale that changes no extent at all, and
/// under antialiasing one that does not change its own.
Targets without_copies(Targets targets, const Shape& from, bool antialias) {
  const auto keeps_extent = [&](const Target& t) { return t.extent == from[t.dim]; };
  const bool ignores_scale = antialias || std::ranges::all_of(targets, keeps_extent);
  std::erase_if(targets, [&](const Target& t) {
    const bool is_whole = t.start == 0 && t.end == 1;
    const bool is_unit = t.given_scale == 0 || t.given_scale == 1;
    return keeps_extent(t) && is_whole && (is_unit || ignores_scale);
  });
  return targets;
}

void expect_one_each(std::string_view what, size_t found, size_t dims) {
  if (found != dims) throw InputError("expected {} {}, found {}", dims, what, found);
}

Size whole_extent(double extent) {
  return convert({.real = extent}, DType::f64, DType::i64).integer;
}

Size scaled_extent(const Size& extent, double scale) {
  if (!std::isfinite(scale) || scale <= 0) {
    throw InputError("expected positive scales, found {}", scale);
  }
  const auto ratio = as_ratio(Scalar{.real = scale}, DType::f64);
  if (ratio && (ratio->denominator == 1 || !extent.is_constant())) {
    return extent * ratio->numerator / ratio->denominator;
  }
  // The product is rounded to f32 first, as exporters expect: 10 * 0.7f is 7, not 6.
  return whole_extent(static_cast<float>(extent.value()) * static_cast<float>(scale));
}

Targets by_scales(const Shape& from, const DimList& dims, const std::vector<double>& scales) {
  expect_one_each("scales", scales.size(), dims.size());
  Targets targets;
  for (size_t i = 0; i < dims.size(); ++i) {
    targets.push_back(
        {dims[i], scaled_extent(from[dims[i]], scales[i]), static_cast<float>(scales[i])});
  }
  return targets;
}

Targets by_sizes(const Shape& from, const DimList& dims, const Shape& sizes, Aspect aspect) {
  expect_one_each("sizes", sizes.size(), dims.size());
  Targets targets;
  for (size_t i = 0; i < dims.size(); ++i) targets.push_back({dims[i], sizes[i]});
  if (aspect == Aspect::stretch || targets.empty()) return targets;
  const auto length = [&](const Target& t) { return static_cast<float>(from[t.dim].value()); };
  std::vector<float> scales;
  for (const Target& t : targets)
    scales.push_back(static_cast<float>(t.extent.value()) / length(t));
  const float scale =
      aspect == Aspect::not_larger ? std::ranges::min(scales) : std::ranges::max(scales);
  for (Target& t : targets) t = {t.dim, whole_extent(std::round(scale * length(t))), scale};
  return targets;
}

Interpolation interpolation(Call& call) {
  return call.choose<Interpolation>("mode", {{"nearest", Interpolation::nearest},
                                             {"linear", Interpolation::linear},
                                             {"bilinear", Interpolation::linear},
                                             {"cubic", Interpolation::cubic}});
}

Alignment alignment_of(Call& call) {
  return call.choose<Alignment>("coordinate_transformation_mode",
                                {{"half_pixel", Alignment::half_pixel},
                                 {"half_pixel_symmetric", Alignment::half_pixel_symmetric},
                                 {"pytorch_half_pixel", Alignment::pytorch_half_pixel},
                                 {"align_corners", Alignment::align_corners},
                                 {"asymmetric", Alignment::asymmetric},
                                 {"tf_half_pixel_for_nn", Alignment::tf_half_pixel_for_nn},
                                 {"tf_crop_and_resize", Alignment::crop}});
}

Rounding rounding_of(Call& call) {
  return call.choose<Rounding>("nearest_mode", {{"round_prefer_floor", Rounding::half_down},
                                                {"round_prefer_ceil", Rounding::half_up},
                                                {"floor", Rounding::floor},
                                                {"ceil", Rounding::ceil}});
}

/// Upsample, and Resize before opset 11.
TensorId upsample(Call& call) {
  const Shape from = call.shape(0);
  const std::vector<double> scales =
      call.has_input(1) ? call.reals(1) : call.get<std::vector<double>>("scales");
  const ops::ResizeOptions options{interpolation(call)};
  const Targets targets = by_scales(from, ops::dims_between(0, from.size()), scales);
  std::vector<ops::ResizedDim> dims;
  for (const Target& target : without_copies(targets, from, false)) {
    const Rounding rounding = target.given_scale < 1 ? Rounding::ceil : Rounding::floor;
    dims.push_back(resized_dim(target, from[target.dim], rounding, options));
  }
  return ops::resize(call.builder(), call.input(0), dims, options);
}

void crop_to(Targets& targets, const std::vector<double>& region) {
  expect_one_each("region bounds", region.size(), 2 * targets.size());
  for (size_t i = 0; i < targets.size(); ++i) {
    targets[i].start = static_cast<float>(region[i]);
    targets[i].end = static_cast<float>(region[targets.size() + i]);
  }
}

TensorId fill_outside(Builder& b, TensorId x, const Target& target, int64_t from, double fill) {
  const int64_t to = target.extent.value();
  Dims inside(to);
  for (int64_t i = 0; i < to; ++i) {
    const float place = target.coordinate(i, from, to);
    inside[i] = place >= 0 && place <= static_cast<float>(from - 1) ? 1 : 0;
  }
  const TensorId mask = b.constant(Array::of_integers(DType::boolean, {to}, inside));
  return b.map(b.shape(x), [&](const Indices& at) {
    return select(b.at(mask, {at[target.dim]}), b.at(x, at), constant(b.type(x), fill));
  });
}

TensorId resize(Call& call) {
  if (call.opset() < 11) return upsample(call);
  const Shape from = call.shape(0);
  const std::optional<Dims> axes = call.find<Dims>("axes");
  const DimList dims = axes ? ops::dims_of(*axes, from.size()) : ops::dims_between(0, from.size());
  const auto aspect =
      call.choose<Aspect>("keep_aspect_ratio_policy", {{"stretch", Aspect::stretch},
                                                       {"not_larger", Aspect::not_larger},
                                                       {"not_smaller", Aspect::not_smaller}});
  const bool has_sizes = call.has_input(3) && product(call.shape(3)) != 0;
  Targets targets = has_sizes ? by_sizes(from, dims, call.extents(3), aspect)
                              : by_scales(from, dims, call.reals(2));
  const ops::ResizeOptions options{.interpolation = interpolation(call),
                                   .cubic_coefficient = call.get_real("cubic_coeff_a", -0.75),
                                   .antialias = call.get_flag("antialias"),
                                   .exclude_outside = call.get_flag("exclude_outside")};
  const Alignment alignment = alignment_of(call);
  const Rounding rounding = rounding_of(call);
  const double fill = call.get_real("extrapolation_value", 0);
  if (alignment == Alignment::crop) crop_to(targets, call.reals(1));
  targets = without_copies(targets, from, options.antialias);
  std::vector<ops::ResizedDim> resized;
  for (Target& target : targets) {
    target.alignment = alignment;
    resized.push_back(resized_dim(target, from[target.dim], rounding, options));
  }
  TensorId x = ops::resize(call.builder(), call.input(0), resized, options);
  if (alignment != Alignment::crop) return x;
  for (const Target& target : targets) {
    x = fill_outside(call.builder(), x, target, from[target.dim].value(), fill);
  }
  return x;
}

TensorId grid_sample(Call& call) {
  return ops::grid_sample(
      call.builder(), call.input(0), call.input(1),
      {.interpolation = call.choose<Interpolation>("mode", {{"linear", Interpolation::linear},
                                                            {"bilinear", Interpolation::linear},
                                                            {"nearest", Interpolation::nearest},
                                                            {"cubic", Interpolation::cubic},
                                                            {"bicubic", Interpolation::cubic}}),
       .outside =
           call.choose<ops::Outside>("padding_mode", {{"zeros", ops::Outside::zeros},
                                                      {"border", ops::Outside::border},
                                                      {"reflection", ops::Outside::reflection}}),
       .align_corners = call.get_flag("align_corners"),
       .reflects_only_taps = true});
}

}  // namespace

OperatorTable resize_operators() {
  return {{"GridSample", grid_sample}, {"Resize", resize}, {"Upsample", upsample}};
}

}  // namespace sunward::onnx
