#include "sunward/core/graph/ops/quantization.h"

#include <bit>

#include "sunward/compiler/import/onnx/operators.h"
#include "sunward/core/base/integers.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/linear.h"
#include "sunward/core/graph/ops/views.h"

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

/// The weights of MatMulNBits, with a row for each output.
TensorId block_weights(Call& call, int64_t block) {
  Builder& b = call.builder();
  const auto bits = call.get_int("bits", 4);
  const int64_t outputs = call.get<int64_t>("N");
  const int64_t depth = call.get<int64_t>("K");
  if (bits != 2 && bits != 4 && bits != 8) Call::refuse_attribute("bits", "must be 2, 4 or 8");
  if (outputs < 1 || depth < 1 || outputs > INT32_MAX || depth > INT32_MAX)
    throw InputError("N and K must be from 1 to {}", INT32_MAX);
  const DType type = bits == 2 ? DType::u2 : bits == 4 ? DType::u4 : DType::u8;
  const int64_t blocks = ceil_div(depth, block);
  const TensorId levels =
      ops::unpack_rows(b, call.input(1), type, {outputs, depth}, blocks * block * bits / 8);
  const auto by_block = [&](size_t input, std::string_view name) {
    if (product(call.shape(input)) != outputs * blocks)
      throw InputError("{} rows of {} blocks expect {} {}, found {}", outputs, blocks,
                       outputs * blocks, name, product(call.shape(input)).text());
    return ops::reshape(b, call.input(input), {outputs, blocks});
  };
  TensorId zero = 0;
  if (!call.has_input(3)) {
    zero = b.map(
        {}, [&](const Indices&) { return constant(type, Scalar{.integer = 1 << (bits - 1)}); });
  } else if (is_float(call.type(3))) {
    zero = by_block(3, "zero points");
  } else {
    zero = ops::unpack_rows(b, call.input(3), type, {outputs, blocks}, ceil_div(blocks * bits, 8));
  }
  return ops::dequantize(b, levels, {by_block(2, "scales"), zero, 1, block}, DType::f32);
}

TensorId matmul_by_blocks(Call& call) {
  constexpr int64_t kInt8Accuracy = 4;
  Builder& b = call.builder();
  const auto block = call.get<int64_t>("block_size");
  if (block < 16 || block > (1 << 20) || !std::has_single_bit(static_cast<uint64_t>(block)))
    Call::refuse_attribute("block_size", "must be a power of two, from 16 to 1,048,576");
  if (call.get_int("weight_prepacked", 0) != 0)
    Call::refuse_attribute("weight_prepacked",
                           "names a GPU's own layout; export the model without it");
  if (call.has_input(4))
    throw InputError("g_idx is not supported; export the model without reordered groups");
  if (!is_float(call.type(0)) || call.rank(0) == 0)
    throw InputError("A must be floats, in one dimension or more");
  const TensorId weights = block_weights(call, block);
  TensorId rows = ops::cast_to(b, call.input(0), DType::f32);
  if (call.get_int("accuracy_level", 0) == kInt8Accuracy) {
    const ops::Quantization levels = ops::fit_blocks(b, rows, block);
    rows = ops::dequantize(b, ops::quantize(b, rows, levels, DType::i8), levels, DType::f32);
  }
  std::optional<TensorId> bias = call.optional_input(5);
  if (bias) bias = ops::cast_to(b, *bias, DType::f32);
  return ops::cast_to(b, ops::gemm(b, rows, weights, bias, {.transpose_right = true}),
                      call.type(0));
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
      {"com.microsoft.MatMulNBits", matmul_by_blocks},
  };
}

}  // namespace sunward::onnx
