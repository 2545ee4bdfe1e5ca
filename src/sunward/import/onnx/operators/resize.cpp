#include "sunward/graph/ops/resize.h"

#include <algorithm>
#include <cmath>

#include "sunward/graph/ops/grid_sample.h"
#include "sunward/import/onnx/operators.h"

namespace sunward::onnx {
namespace {

using ops::Alignment;
using ops::DimList;
using ops::Interpolation;
using ops::ResizedDim;
using ops::Rounding;
using Targets = std::vector<ResizedDim>;

enum class Aspect : uint8_t { stretch, not_larger, not_smaller };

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
  if (const auto ratio = as_ratio(Scalar{.real = scale}, DType::f64)) {
    return extent * ratio->numerator / ratio->denominator;
  }
  // The product is rounded to f32 first, as exporters expect: 10 * 0.7f is 7, not 6.
  return whole_extent(static_cast<float>(extent.value()) * static_cast<float>(scale));
}

Targets by_scales(const Shape& from, const DimList& dims, const std::vector<double>& scales) {
  expect_one_each("scales", scales.size(), dims.size());
  Targets targets;
  for (size_t i = 0; i < dims.size(); ++i) {
    targets.push_back({dims[i], scaled_extent(from[dims[i]], scales[i]), scales[i]});
  }
  return targets;
}

Targets by_sizes(const Shape& from, const DimList& dims, const Shape& sizes, Aspect aspect) {
  expect_one_each("sizes", sizes.size(), dims.size());
  Targets targets;
  for (size_t i = 0; i < dims.size(); ++i) targets.push_back({dims[i], sizes[i]});
  if (aspect == Aspect::stretch || targets.empty()) return targets;
  const auto length = [&](const ResizedDim& t) { return static_cast<double>(from[t.dim].value()); };
  std::vector<double> scales;
  for (const ResizedDim& t : targets)
    scales.push_back(static_cast<double>(t.extent.value()) / length(t));
  const double scale =
      aspect == Aspect::not_larger ? std::ranges::min(scales) : std::ranges::max(scales);
  for (ResizedDim& t : targets) t = {t.dim, whole_extent((scale * length(t)) + 0.5), scale};
  return targets;
}

Interpolation interpolation(Call& call) {
  return call.choose<Interpolation>("mode", {{"nearest", Interpolation::nearest},
                                             {"linear", Interpolation::linear},
                                             {"bilinear", Interpolation::linear},
                                             {"cubic", Interpolation::cubic}});
}

ops::ResizeOptions resize_options(Call& call) {
  return {.interpolation = interpolation(call),
          .alignment =
              call.choose<Alignment>("coordinate_transformation_mode",
                                     {{"half_pixel", Alignment::half_pixel},
                                      {"half_pixel_symmetric", Alignment::half_pixel_symmetric},
                                      {"pytorch_half_pixel", Alignment::pytorch_half_pixel},
                                      {"align_corners", Alignment::align_corners},
                                      {"asymmetric", Alignment::asymmetric},
                                      {"tf_half_pixel_for_nn", Alignment::tf_half_pixel_for_nn},
                                      {"tf_crop_and_resize", Alignment::crop}}),
          .rounding =
              call.choose<Rounding>("nearest_mode", {{"round_prefer_floor", Rounding::half_down},
                                                     {"round_prefer_ceil", Rounding::half_up},
                                                     {"floor", Rounding::floor},
                                                     {"ceil", Rounding::ceil}}),
          .cubic_coefficient = call.get_real("cubic_coeff_a", -0.75),
          .antialias = call.get_flag("antialias"),
          .exclude_outside = call.get_flag("exclude_outside"),
          .fill = call.get_real("extrapolation_value", 0)};
}

/// Upsample, and Resize before opset 11.
TensorId upsample(Call& call) {
  const std::vector<double> scales =
      call.has_input(1) ? call.reals(1) : call.get<std::vector<double>>("scales");
  return ops::resize(call.builder(), call.input(0),
                     by_scales(call.shape(0), ops::dims_between(0, call.rank(0)), scales),
                     {interpolation(call), Alignment::asymmetric, Rounding::floor});
}

void crop_to(Targets& targets, const std::vector<double>& region) {
  expect_one_each("region bounds", region.size(), 2 * targets.size());
  for (size_t i = 0; i < targets.size(); ++i) {
    targets[i].start = region[i];
    targets[i].end = region[targets.size() + i];
  }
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
  const ops::ResizeOptions options = resize_options(call);
  if (options.alignment == Alignment::crop) crop_to(targets, call.reals(1));
  return ops::resize(call.builder(), call.input(0), targets, options);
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
       .align_corners = call.get_flag("align_corners")});
}

}  // namespace

OperatorTable resize_operators() {
  return {{"GridSample", grid_sample}, {"Resize", resize}, {"Upsample", upsample}};
}

}  // namespace sunward::onnx
