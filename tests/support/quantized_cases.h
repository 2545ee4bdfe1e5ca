#pragma once

// The cases whose operands are narrow integers.

#include "sunward/core/graph/ops/quantization.h"
#include "support/maker.h"

namespace sunward::cases {

inline Array levels(Maker& m, DType type, const Dims& dims, double most = 255) {
  const double count = 1 << bits_of(type);
  const double lowest = is_signed_integer(type) ? -count / 2 : 0;
  return m.random(type, dims, std::max(lowest, -most) - 0.9,
                  std::min(lowest + count - 1, most) + 0.9);
}

/// An input with one scale and one zero point, which are inputs too.
inline TensorId quantized_input(Maker& m, const Dims& dims, DType type) {
  const TensorId x =
      m.in(dims, type, is_signed_integer(type) ? -129 : 0, is_signed_integer(type) ? 128 : 256);
  const TensorId scale = m.in({}, DType::f32, 0.01, 0.02);
  return ops::dequantize(m, x, {scale, m.in({}, type, 3, 100)}, DType::f32);
}

struct QuantizedWeights {
  DType type = DType::i8;
  int64_t axis = 0;
  int64_t block = 0;
  bool has_zero_points = false;
  double most = 255;
};

inline TensorId quantized_weights(Maker& m, const Dims& dims, const QuantizedWeights& how) {
  Dims parameters{dims[how.axis]};
  if (how.block > 0) {
    parameters = dims;
    parameters[how.axis] = (dims[how.axis] + how.block - 1) / how.block;
  }
  ops::Quantization quantization{m.weights(parameters), {}, how.axis, how.block};
  if (how.has_zero_points) quantization.zero_point = m.constant(levels(m, how.type, parameters));
  return ops::dequantize(m, m.constant(levels(m, how.type, dims, how.most)), quantization,
                         DType::f32);
}

/// Rows of i8 with a scale for each block.
inline TensorId rows_in_blocks(Maker& m, int64_t rows, int64_t depth, int64_t block) {
  const TensorId x = m.in({rows, depth}, DType::i8, -129, 128);
  return ops::dequantize(m, x, {m.in({rows, depth / block}), {}, 1, block}, DType::f32);
}

/// Every product is as large as it can be, so that any instruction that could saturate does.
inline TensorId extreme_product(Maker& m, DType type, int64_t weight) {
  const TensorId x = ops::without_zero_point(m, m.in({7, 40}, DType::u8, 254.5, 256), {}, 0);
  Dims values(size_t{40} * 16, weight);
  const TensorId w = m.constant(Array::of_integers(type, {40, 16}, values));
  return ops::matmul(m, x, ops::without_zero_point(m, w, {}, 0));
}

/// Those in which both operands are quantised.
inline std::vector<Case> integer_product_cases() {
  using M = Maker;
  using enum DType;
  return {
      {"bytes_by_bytes",
       [](M& m) -> Outputs {
         return {m.relu(ops::matmul(m, quantized_input(m, {2, 7, 37}, u8),
                                    quantized_weights(m, {37, 21}, {i8, 1}))),
                 ops::matmul(m, quantized_input(m, {1, 48}, i8),
                             quantized_weights(m, {48, 40}, {u8, 1, 0, true}))};
       }},
      {"bytes_by_seven_bits",
       [](M& m) -> Outputs {
         return {ops::matmul(m, quantized_input(m, {13, 32}, u8),
                             quantized_weights(m, {32, 35}, {i8, 1, 0, false, 64})),
                 ops::matmul(m, quantized_input(m, {3, 18}, i8),
                             quantized_weights(m, {18, 8}, {i8, 1, 0, true, 64}))};
       }},
      {"bytes_at_their_extremes",
       [](M& m) -> Outputs {
         return {extreme_product(m, i8, -128), extreme_product(m, i8, 65),
                 extreme_product(m, i8, -64), extreme_product(m, u4, 15)};
       }},
      {"bytes_with_scales_far_apart",
       [](M& m) -> Outputs {
         const auto scaled = [&](TensorId x, double scale) {
           return ops::dequantize(m, x, {m.constant(Array::of_reals(f32, {}, {scale}))}, f32);
         };
         return {ops::matmul(m, scaled(m.in({5, 16}, u8, 0, 256), 1e-35),
                             scaled(m.constant(levels(m, i8, {16, 8})), 1e35))};
       }},
      {"bytes_convolved",
       [](M& m) -> Outputs {
         const TensorId x = quantized_input(m, {1, 18, 6, 5}, u8);
         return {ops::convolution(m, x, quantized_weights(m, {12, 18, 3, 3}, {}), m.weights({12}),
                                  M::window(3, 2, 1), 1),
                 ops::convolution(m, x, quantized_weights(m, {16, 9, 2, 2}, {i8, 0, 0, true, 64}),
                                  {}, M::window(2, 1, 1), 2)};
       }},
      {"bytes_in_blocks",
       [](M& m) -> Outputs {
         return {ops::matmul(m, rows_in_blocks(m, 9, 64, 32),
                             quantized_weights(m, {64, 19}, {i4, 0, 32})),
                 ops::matmul(m, rows_in_blocks(m, 1, 48, 16),
                             quantized_weights(m, {48, 40}, {u4, 0, 16, true})),
                 ops::matmul(m, rows_in_blocks(m, 2, 36, 18),
                             quantized_weights(m, {36, 16}, {i8, 0, 18}))};
       }},
  };
}

inline std::vector<Case> quantized_cases() {
  using enum DType;
  std::vector<Case> all = integer_product_cases();
  all.push_back(
      {"floats_by_nibbles", [](Maker& m) -> Outputs {
         return {ops::matmul(m, m.in({1, 64}), quantized_weights(m, {64, 21}, {i4, 0, 32})),
                 ops::matmul(m, m.in({40, 70}), quantized_weights(m, {70, 16}, {u4, 0, 16, true})),
                 ops::matmul(m, m.in({3, 17}), quantized_weights(m, {17, 9}, {i4, 1}))};
       }});
  return all;
}

}  // namespace sunward::cases
