#include "sunward/compiler/import/onnx/operators.h"
#include "sunward/core/graph/ops/roi_align.h"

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

}  // namespace

OperatorTable sampling_operators() {
  return {
      {"RoiAlign", roi_align},
  };
}

}  // namespace sunward::onnx
