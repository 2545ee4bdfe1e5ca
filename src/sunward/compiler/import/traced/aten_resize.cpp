// Coordinates are rounded step by step as in PyTorch's CPU kernels: one bit can choose the pixel.

#include <algorithm>
#include <cmath>

#include "sunward/compiler/import/traced/operators.h"
#include "sunward/core/graph/ops/resize.h"
#include "sunward/core/graph/ops/roi_align.h"
#include "sunward/core/graph/ops/views.h"
#include "sunward/error.h"

namespace sunward::traced {
namespace {

enum class Sampling : uint8_t { nearest, nearest_exact, linear, cubic };

/// Where the outputs of one dimension lie, computed in `Real`.
template <class Real>
struct SourceIndex {
  Sampling sampling = Sampling::nearest;
  double scale = 0;  ///< As the user gave it, or 0.
  bool align_corners = false;
  bool antialias = false;
  bool by_pixels = false;

  Real stride(int64_t from, int64_t to) const {
    if (align_corners) return to > 1 ? static_cast<Real>(from - 1) / static_cast<Real>(to - 1) : 0;
    return scale > 0 ? static_cast<Real>(1 / scale)
                     : static_cast<Real>(from) / static_cast<Real>(to);
  }

  double operator()(int64_t output, int64_t from, int64_t to) const {
    const Real step = stride(from, to);
    const auto place = static_cast<Real>(output);
    const Real half = 0.5;
    if (sampling == Sampling::nearest) {
      if (!by_pixels || (to != from && to != 2 * from)) return static_cast<float>(place * step);
      return to == from ? static_cast<double>(output) : static_cast<double>(output) / 2;
    }
    // The antialiasing kernel centres its windows so, even when it aligns the corners.
    if (antialias) return static_cast<double>((place + half) * step) - 0.5;
    const Real centre = align_corners ? place * step : std::fma(step, place + half, -half);
    if (sampling == Sampling::nearest_exact) {
      return static_cast<float>(by_pixels ? (place + half) * step : centre + half);
    }
    // The first tap comes from a floor in f32, even for f64.
    const Real raised = std::max<Real>(centre, std::floor(static_cast<float>(centre)));
    return sampling == Sampling::linear ? std::max<Real>(raised, 0) : raised;
  }
};

/// Whether PyTorch takes the kernel that works on whole pixels, which rounds in another way.
/// With ranges, `anywhere` asks whether it does at some sizes instead of at all.
bool goes_by_pixels(const Call& call, bool anywhere) {
  const Shape& shape = call.shape();
  if (shape.size() < 4) return false;
  const Range channels = shape[1].range();
  if (call.flag("channels_last") && (anywhere ? channels.max : channels.min) > 3) return true;
  const Range sides = (shape[2] + shape[3]).range();
  return shape.size() == 4 && (anywhere ? sides.min : sides.max) <= 128;
}

/// For ranges in which PyTorch takes either kernel, so that both must choose the same pixels.
ops::Coordinate agreed(const ops::Coordinate& first, const ops::Coordinate& second) {
  return [=](int64_t output, int64_t from, int64_t to) {
    const auto last = static_cast<double>(from - 1);
    const double pixel = std::min(std::floor(first(output, from, to)), last);
    if (pixel == std::min(std::floor(second(output, from, to)), last)) return pixel;
    throw InputError(
        "from {} to {} elements, PyTorch's pixels depend on the other extents; keep the output's "
        "height plus width at most 128, or above that, throughout the ranges",
        from, to);
  };
}

template <class Real>
ops::ResizedDim resized_dim(const Call& call, size_t dim, Sampling sampling, bool antialias,
                            bool by_pixels) {
  const std::vector<double> scales = call.reals("scale_factors");
  const SourceIndex<Real> source{sampling, scales.empty() ? 0 : scales.at(dim - 2),
                                 call.flag("align_corners"), antialias, by_pixels};
  const Size extent = call.shape()[dim];
  return {dim, extent, source,
          antialias ? source.stride(call.shape_of(0)[dim].value(), extent.value()) : 1,
          sampling == Sampling::linear};
}

Operator upsample(Sampling sampling, const ops::ResizeOptions& options) {
  return [=](Call& call) {
    const bool is_nearest = options.interpolation == ops::Interpolation::nearest;
    const auto along = [&](size_t dim, bool by_pixels) {
      const bool in_f64 = call.type() == DType::f64 && !(is_nearest && by_pixels);
      return (in_f64 ? resized_dim<double> : resized_dim<float>)(call, dim, sampling,
                                                                 options.antialias, by_pixels);
    };
    const bool by_pixels = goes_by_pixels(call, /*anywhere=*/false);
    const bool by_either = is_nearest && by_pixels != goes_by_pixels(call, /*anywhere=*/true);
    std::vector<ops::ResizedDim> dims;
    for (size_t dim = 2; dim < call.shape().size(); ++dim) {
      // This kernel copies a dimension that keeps its size, whatever its scale.
      if (options.antialias && call.shape()[dim] == call.shape_of(0)[dim]) continue;
      ops::ResizedDim& own = dims.emplace_back(along(dim, by_pixels));
      if (by_either) own.coordinate = agreed(own.coordinate, along(dim, true).coordinate);
    }
    return ops::resize(call.builder(), call.tensor(0), dims, options);
  };
}

/// Each row of the boxes starts with its image's place in the batch.
TensorId roi_align(Call& call) {
  Builder& b = call.builder();
  const TensorId rows = call.tensor("rois");
  const TensorId images = b.map({call.shape()[0]}, [&](const Indices& at) {
    return cast(b.at(rows, {at[0], 0}), DType::i64);
  });
  call.require().between(images, 0, call.shape_of(0)[0], "a box's batch index");
  return ops::roi_align(b, call.tensor(0), ops::slice(b, rows, {{1, 1, 4}}), images,
                        {.height = call.shape()[2],
                         .width = call.shape()[3],
                         .scale = call.real("spatial_scale"),
                         .samples = call.integer("sampling_ratio"),
                         .half_pixel = call.flag("aligned")});
}

}  // namespace

OperatorRows aten_resize_operators() {
  using enum ops::Interpolation;
  return {
      {"upsample_nearest1d.vec upsample_nearest2d.vec upsample_nearest3d.vec",
       upsample(Sampling::nearest, {nearest})},
      {"_upsample_nearest_exact1d.vec _upsample_nearest_exact2d.vec _upsample_nearest_exact3d.vec",
       upsample(Sampling::nearest_exact, {nearest})},
      {"upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec",
       upsample(Sampling::linear, {linear})},
      {"upsample_bicubic2d.vec", upsample(Sampling::cubic, {cubic})},
      {"_upsample_bilinear2d_aa.vec",
       upsample(Sampling::linear,
                {.interpolation = linear, .antialias = true, .exclude_outside = true})},
      {"_upsample_bicubic2d_aa.vec", upsample(Sampling::cubic, {.interpolation = cubic,
                                                                .cubic_coefficient = -0.5,
                                                                .antialias = true,
                                                                .exclude_outside = true})},
      {"torchvision.roi_align.default", roi_align},
  };
}

}  // namespace sunward::traced
