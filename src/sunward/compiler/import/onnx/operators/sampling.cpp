#include "sunward/compiler/import/onnx/operators.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/indexing.h"
#include "sunward/core/graph/ops/patches.h"
#include "sunward/core/graph/ops/roi_align.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::onnx {
namespace {

TensorId roi_align(Call& call) {
  const Shape from = ops::expect_rank(call.builder(), "RoiAlign", call.input(0), 4);
  call.require().between(call.input(2), 0, from[0], "a box's batch index");
  const bool half_pixel = call.choose<bool>("coordinate_transformation_mode",
                                            {{"half_pixel", true}, {"output_half_pixel", false}});
  return ops::roi_align(
      call.builder(), call.input(0), call.input(1), call.input(2),
      {.height = call.get_int("output_height", 1),
       .width = call.get_int("output_width", 1),
       .scale = call.get_real("spatial_scale", 1),
       .samples = call.get_int("sampling_ratio", 0),
       .half_pixel = half_pixel && call.opset() >= 16,
       .takes_maximum = call.choose<bool>("mode", {{"avg", false}, {"max", true}})});
}

/// The affine map of each point of a grid that runs from -1 to 1.
TensorId affine_grid(Call& call) {
  Builder& b = call.builder();
  const Shape sizes = call.extents(1);
  const int64_t rank = std::ssize(sizes) - 2;
  if (rank != 2 && rank != 3) throw InputError("expected 4 or 5 sizes, found {}", sizes.size());
  ops::expect_shape(b, "AffineGrid", "matrices", call.shape(0), {sizes[0], rank, rank + 1});
  const int64_t shortening = call.get_flag("align_corners") ? 1 : 0;
  const TensorId matrices = ops::widened(b, call.input(0));
  return b.map(ops::joined(ops::joined({sizes[0]}, ops::part(sizes, 2)), {rank}),
               [&](const Indices& at) {
                 Expr sum = b.at(matrices, {at[0], at.back(), rank});
                 for (int64_t dim = 0; dim < rank; ++dim) {
                   const Size& extent = sizes[dim + 2];
                   const Expr coordinate = ops::number(sum.type(), (2 * at[dim + 1]) + 1 - extent) /
                                           ops::number(sum.type(), max(extent - shortening, 1));
                   sum = sum + (coordinate * b.at(matrices, {at[0], at.back(), rank - 1 - dim}));
                 }
                 return cast(sum, call.type(0));
               });
}

TensorId columns_to_image(Call& call) {
  const ops::Window window = window_of(call, to_dims(call.extents(2)));
  return ops::add_patches(call.builder(), call.input(0), call.extents(1), window);
}

TensorId deformable_conv(Call& call) {
  return ops::deformable_convolution(
      call.builder(), call.input(0), call.input(1), call.optional_input(3),
      window_of(call, filter_sizes(call, call.input(1))), call.get_int("group", 1),
      {call.input(2), call.optional_input(4), call.get_int("offset_group", 1)});
}

/// The positions count through the whole result.
TensorId max_unpool(Call& call) {
  Builder& b = call.builder();
  const ops::Window window = window_of(call, call.get<Dims>("kernel_shape"));
  Shape shape = ops::expect_window(b, "MaxUnpool", call.input(0), window);
  ops::expect_shape(b, "MaxUnpool", "indices", call.shape(1), shape);
  for (size_t i = 0; i < window.size(); ++i)
    shape[i + 2] = window[i].source(shape[i + 2] - 1, window[i].size) - window[i].pad_after;
  if (call.has_input(2)) shape = call.extents(2);
  call.require().between(call.input(1), 0, product(shape), "an index");
  const TensorId zeros = ops::full(b, {product(shape)}, constant(call.type(0), 0.0));
  const auto position = [&](const Indices& at) { return std::vector{b.at(call.input(1), at)}; };
  return ops::reshape(b, ops::scatter(b, zeros, call.input(0), std::nullopt, position), shape);
}

}  // namespace

OperatorTable sampling_operators() {
  return {
      {"AffineGrid", affine_grid}, {"Col2Im", columns_to_image}, {"DeformConv", deformable_conv},
      {"MaxUnpool", max_unpool},   {"RoiAlign", roi_align},
  };
}

}  // namespace sunward::onnx
