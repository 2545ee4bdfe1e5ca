
#include "sunward/compiler/import/onnx/operators/contrib/contrib.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/indexing.h"
#include "sunward/core/graph/ops/linear.h"
#include "sunward/core/graph/ops/normalization.h"
#include "sunward/core/graph/ops/quantization.h"
#include "sunward/core/graph/ops/reductions.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::onnx {
namespace {

/// A quantised matrix, whose parameters have one element or run along its `axis`.
struct Levels {
  TensorId values = 0;
  ops::Quantization quantization;
};

Levels levels_of(const Call& call, QuantizedInput input, int64_t axis) {
  return {call.input(input.values),
          {call.input(input.scale), call.optional_input(input.zero_point), axis}};
}

TensorId integer_sums(Builder& b, const Levels& left, const Levels& right) {
  const auto centred_levels = [&](const Levels& own) {
    return ops::without_zero_point(b, own.values, own.quantization.zero_point,
                                   own.quantization.axis);
  };
  const TensorId rows = centred_levels(left);
  return ops::matmul(b, rows, centred_levels(right));
}

TensorId scaled_sums(Builder& b, TensorId sums, const Levels& left, const Levels& right) {
  for (const Levels& own : {left, right})
    sums =
        ops::dequantize(b, sums, {own.quantization.scale, {}, own.quantization.axis}, DType::f32);
  return sums;
}

TensorId dynamic_matmul(Call& call) {
  Builder& b = call.builder();
  const ops::Quantization fitted = ops::fit_quantization(b, call.input(0));
  const Levels left{ops::quantize(b, call.input(0), fitted, DType::u8), fitted};
  const Levels right = levels_of(call, {1, 2, 3}, -1);
  return plus_input(call, scaled_sums(b, integer_sums(b, left, right), left, right), 4);
}

TensorId matmul_to_float(Call& call) {
  const TensorId real = plus_input(call, dequantized_product(call, {0, 2, 4}, {1, 3, 5}), 6);
  return ops::cast_to(call.builder(), real, call.type(2));
}

// The QLinear operators list each tensor's values, scale and zero point in a row.

TensorId real_input(Call& call, size_t first) {
  const Levels own = levels_of(call, {first, first + 1, first + 2}, 0);
  return ops::dequantize(call.builder(), own.values, own.quantization, DType::f32);
}

TensorId quantized_by(Call& call, TensorId real, size_t scale, DType type) {
  return ops::quantize(call.builder(), real, {call.input(scale), call.optional_input(scale + 1)},
                       type);
}

TensorId quantized_gemm(Call& call) {
  Builder& b = call.builder();
  Levels left = levels_of(call, {0, 1, 2}, -2);
  Levels right = levels_of(call, {3, 4, 5}, -1);
  for (const TensorId id : {left.values, right.values}) ops::expect_rank(b, "QGemm", id, 2);
  if (call.get_flag("transA")) left.values = ops::transpose(b, left.values, {1, 0});
  if (call.get_flag("transB")) right.values = ops::transpose(b, right.values, {1, 0});
  const double alpha = call.get_real("alpha", 1);
  const TensorId sums = plus_input(call, integer_sums(b, left, right), 6);
  const TensorId real = ops::unary(b, scaled_sums(b, sums, left, right),
                                   [&](const Expr& x) { return ops::scaled(x, alpha); });
  return call.has_input(7) ? quantized_by(call, real, 7, call.type(call.has_input(8) ? 8 : 0))
                           : real;
}

Operator quantized_binary(Op op) {
  return [op](Call& call) {
    const TensorId left = real_input(call, 0);
    return quantized_by(call, ops::binary(call.builder(), left, real_input(call, 3), op), 6,
                        call.type(0));
  };
}

Operator quantized_unary(TensorId (*on_reals)(Call&, TensorId)) {
  return [on_reals](Call& call) {
    return quantized_by(call, on_reals(call, real_input(call, 0)), 3, call.type(0));
  };
}

TensorId real_sigmoid(Call& call, TensorId x) {
  return ops::unary(call.builder(), x, ops::sigmoid);
}

TensorId real_leaky_relu(Call& call, TensorId x) {
  const Expr slope = constant(DType::f32, call.get_real("alpha", 0.01F));
  return ops::unary(call.builder(), x, [&](const Expr& e) { return ops::leaky_relu(e, slope); });
}

TensorId real_softmax(Call& call, TensorId x) {
  const size_t dim = call.get_axis(-1, call.rank(0));
  return ops::softmax(
      call.builder(), x,
      ops::dims_between(dim, call.get<int64_t>("opset") < 13 ? call.rank(0) : dim + 1));
}

TensorId real_global_average(Call& call, TensorId x) {
  const size_t rank = ops::expect_min_rank(call.builder(), "pooling", x, 3).size();
  const size_t shift = call.get_flag("channels_last") ? 1 : 0;
  return ops::mean(call.builder(), x, {ops::dims_between(2 - shift, rank - shift)});
}

TensorId real_average_pool(Call& call, TensorId x) {
  if (call.get_flag("channels_last")) Call::refuse_attribute("channels_last", "must be 0");
  return average_pool_of(call, x);
}

TensorId quantized_concat(Call& call) {
  std::vector<TensorId> parts;
  for (size_t first = 2; first < call.input_count(); first += 3)
    parts.push_back(quantized_by(call, real_input(call, first), 0, call.type(2)));
  return ops::concat(call.builder(), parts, call.get_axis(0, call.rank(2)));
}

TensorId quantized_where(Call& call) {
  const TensorId if_true = real_input(call, 1);
  return quantized_by(call, ops::where(call.builder(), call.input(0), if_true, real_input(call, 4)),
                      7, call.type(1));
}

/// An input whose bytes each hold several levels of its last dimension, which has `count`.
TensorId unpacked_levels(Call& call, size_t input, int64_t bits, const Size& count) {
  Builder& b = call.builder();
  if (call.type(input) != DType::u8 || bits == 8) return call.input(input);
  const Shape shape = ops::expect_min_rank(b, "GatherBlockQuantized", call.input(input), 1);
  const Shape rows = ops::part(shape, 0, shape.size() - 1);
  const TensorId levels = ops::unpack_rows(b, call.input(input), bits == 2 ? DType::u2 : DType::u4,
                                           {product(rows), count}, shape.back());
  return ops::reshape(b, levels, ops::joined(rows, {count}));
}

/// Only the rows that are read are dequantised. An index out of range gives zeros.
TensorId gather_blocks(Call& call) {
  Builder& b = call.builder();
  const int64_t bits = call.get_int("bits", 4);
  const int64_t block = call.get_int("block_size", 128);
  const size_t dim = ops::dim_of(call.get_int("gather_axis", 0), call.rank(0));
  const size_t blocked = ops::dim_of(call.get_int("quantize_axis", 1), call.rank(0));
  if ((bits != 2 && bits != 4 && bits != 8) || block < 1 || !is_integer(call.type(0)))
    throw InputError("expected integers of 2, 4 or 8 bits, in blocks");
  const TensorId levels = unpacked_levels(call, 0, bits, call.shape(0).back() * (8 / bits));
  const Shape table = b.shape(levels);
  const Shape blocks = ops::replaced(table, blocked, ceil_quotient(table[blocked], block));
  ops::expect_shape(b, "GatherBlockQuantized", "scales", call.shape(2), blocks);
  const auto zeros = call.has_input(3)
                         ? std::optional(unpacked_levels(call, 3, bits, blocks.back()))
                         : std::nullopt;
  const size_t after = dim + call.rank(1);
  const Shape shape =
      ops::joined(ops::joined(ops::part(table, 0, dim), call.shape(1)), ops::part(table, dim + 1));
  return b.map(shape, [&](const Indices& at) {
    const Expr given = cast(b.at(call.input(1), ops::part(at, dim, after)), DType::i64);
    const Expr row =
        select(apply(Op::less, given, index_value(0)), given + index_value(table[dim]), given);
    const Indices place =
        ops::joined(ops::joined(ops::part(at, 0, dim), {0}), ops::part(at, after));
    const Expr safe = apply(Op::min, ops::relu(row), index_value(table[dim] - 1));
    const auto read = [&](TensorId x, int64_t sharing) {
      const Expr own = dim == blocked ? safe / index_value(sharing) : safe;
      return cast(
          indirect_load(x, b.type(x), ops::replaced(place, blocked, place[blocked] / sharing),
                        {dim}, {own}),
          DType::f32);
    };
    const Expr zero = zeros ? read(*zeros, block)
                            : constant(DType::f32, call.type(0) == DType::u8 ? 1 << (bits - 1) : 0);
    const Expr value = (read(levels, 1) - zero) * read(call.input(2), block);
    return cast(select(apply(Op::equal, safe, row), value, Expr()), call.type(2));
  });
}

Operator standard(const std::string& name) {
  return [name](Call& call) { return operators().at(name)(call); };
}

}  // namespace

TensorId dequantized_product(Call& call, QuantizedInput left, QuantizedInput right) {
  Builder& b = call.builder();
  const Levels rows = levels_of(call, left, -2);
  const Levels columns = levels_of(call, right, -1);
  return scaled_sums(b, integer_sums(b, rows, columns), rows, columns);
}

OperatorTable contrib_quantized_operators() {
  return {
      {"DequantizeLinear", standard("DequantizeLinear")},
      {"DynamicQuantizeMatMul", dynamic_matmul},
      {"GatherBlockQuantized", gather_blocks},
      {"MatMulIntegerToFloat", matmul_to_float},
      {"QGemm", quantized_gemm},
      {"QLinearAdd", quantized_binary(Op::add)},
      {"QLinearAveragePool", quantized_unary(real_average_pool)},
      {"QLinearConcat", quantized_concat},
      {"QLinearGlobalAveragePool", quantized_unary(real_global_average)},
      {"QLinearLeakyRelu", quantized_unary(real_leaky_relu)},
      {"QLinearMul", quantized_binary(Op::mul)},
      {"QLinearSigmoid", quantized_unary(real_sigmoid)},
      {"QLinearSoftmax", quantized_unary(real_softmax)},
      {"QLinearWhere", quantized_where},
      {"QuantizeLinear", standard("QuantizeLinear")},
  };
}

}  // namespace sunward::onnx
