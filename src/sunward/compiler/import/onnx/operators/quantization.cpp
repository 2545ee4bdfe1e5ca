#include "sunward/core/graph/ops/quantization.h"

#include "sunward/compiler/import/onnx/operators.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/linear.h"

namespace sunward::onnx {
namespace {

ops::Quantization quantization(Call& call) {
  return {call.input(1), call.optional_input(2), call.get_int("axis", 1),
          call.get_int("block_size", 0)};
}

DType type_attribute(Call& call, std::string_view name, DType otherwise) {
  const int64_t code = call.get_int(name, 0);
  return code == 0 ? otherwise : element_type(code);
}

TensorId quantize(Call& call) {
  Builder& b = call.builder();
  ops::Quantization levels = quantization(call);
  levels.saturate = call.get_flag("saturate", true);
  levels.scale = ops::cast_to(b, levels.scale, type_attribute(call, "precision", call.type(1)));
  const DType type =
      type_attribute(call, "output_dtype", call.has_input(2) ? call.type(2) : DType::u8);
  return ops::quantize(b, call.input(0), levels, type);
}

TensorId dequantize(Call& call) {
  return ops::dequantize(call.builder(), call.input(0), quantization(call),
                         type_attribute(call, "output_dtype", call.type(1)));
}

std::vector<TensorId> quantize_dynamically(Call& call) {
  const ops::Quantization levels = ops::fit_quantization(call.builder(), call.input(0));
  return {ops::quantize(call.builder(), call.input(0), levels, DType::u8), levels.scale,
          levels.zero_point.value()};
}

/// The places of an operand's values and zero point among the inputs.
struct Operand {
  size_t values = 0;
  size_t zero_point = 0;
};

TensorId centred(Call& call, Operand operand, int64_t axis) {
  return ops::without_zero_point(call.builder(), call.input(operand.values),
                                 call.optional_input(operand.zero_point), axis);
}

TensorId integer_matmul(Call& call, Operand left, Operand right) {
  const TensorId rows = centred(call, left, -2);
  return ops::matmul(call.builder(), rows, centred(call, right, -1));
}

TensorId integer_conv(Call& call, Operand x, Operand weight, std::optional<TensorId> bias) {
  const TensorId image = centred(call, x, 1);
  return convolve(call, image, centred(call, weight, 0), bias);
}

// QLinearMatMul and QLinearConv list values, scale and zero point for each operand, and then the
// scale and zero point of the result.

TensorId requantize(Call& call, TensorId sums, int64_t left_axis, int64_t right_axis) {
  Builder& b = call.builder();
  const TensorId partly = ops::dequantize(b, sums, {call.input(1), {}, left_axis}, DType::f32);
  const TensorId real = ops::dequantize(b, partly, {call.input(4), {}, right_axis}, DType::f32);
  return ops::quantize(b, real, {ops::widened(b, call.input(6)), call.input(7), left_axis},
                       call.type(7));
}

TensorId quantized_matmul(Call& call) {
  return requantize(call, integer_matmul(call, {0, 2}, {3, 5}), -2, -1);
}

TensorId quantized_conv(Call& call) {
  return requantize(call, integer_conv(call, {0, 2}, {3, 5}, call.optional_input(8)), 1, 1);
}

}  // namespace

OperatorTable quantization_operators() {
  return {
      {"ConvInteger", [](Call& call) { return integer_conv(call, {0, 2}, {1, 3}, std::nullopt); }},
      {"DequantizeLinear", dequantize},
      {"DynamicQuantizeLinear", quantize_dynamically},
      {"MatMulInteger", [](Call& call) { return integer_matmul(call, {0, 2}, {1, 3}); }},
      {"QLinearConv", quantized_conv},
      {"QLinearMatMul", quantized_matmul},
      {"QuantizeLinear", quantize},
  };
}

}  // namespace sunward::onnx
