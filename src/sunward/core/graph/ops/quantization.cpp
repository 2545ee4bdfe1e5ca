#include "sunward/core/graph/ops/quantization.h"

#include <cmath>

#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/reductions.h"
#include "sunward/error.h"

namespace sunward::ops {
namespace {

Expr parameter_at(const Builder& b, TensorId parameter, const Shape& shape, const Indices& at,
                  int64_t axis, int64_t block) {
  const Shape found = b.shape(parameter);
  if (product(found) == 1) return broadcast_at(b, parameter, {});
  const size_t dim = dim_of(axis, shape.size());
  if (block > 0) {
    expect_shape(b, "quantisation", "a parameter", found,
                 replaced(shape, dim, ceil_quotient(shape[dim], block)));
    return b.at(parameter, replaced(at, dim, at[dim] / block));
  }
  if (found.size() > 1) {
    expect_broadcast(b, "quantisation", found, shape);
    return broadcast_at(b, parameter, at);
  }
  expect_shape(b, "quantisation", "a parameter", found, {shape[dim]});
  return b.at(parameter, {at[dim]});
}

void expect_integers(DType type) {
  if (is_integer(type)) return;
  throw InputError("quantisation expects an integer type, found {}", numpy_name_of(type));
}

}  // namespace

TensorId quantize(Builder& b, TensorId x, const Quantization& quantization, DType type) {
  const Shape shape = b.shape(x);
  return b.map(shape, [&](const Indices& at) {
    const auto parameter = [&](TensorId id) {
      return parameter_at(b, id, shape, at, quantization.axis, quantization.block);
    };
    const Expr scale = parameter(quantization.scale);
    Expr level = cast(cast(b.at(x, at), scale.type()) / scale, DType::f32);
    if (!is_float(type)) level = apply(Op::round, level);
    if (quantization.zero_point)
      level = level + cast(parameter(*quantization.zero_point), DType::f32);
    // ONNX leaves a NaN open, and ONNX Runtime gives it the lowest level. A cast gives it 0.
    if (is_signed_integer(type))
      level = select(apply(Op::equal, level, level), level, like(level, -INFINITY));
    return quantization.saturate ? saturating_cast(level, type) : cast(level, type);
  });
}

TensorId dequantize(Builder& b, TensorId x, const Quantization& quantization, DType type) {
  const Shape shape = b.shape(x);
  return b.map(shape, [&](const Indices& at) {
    const auto parameter = [&](TensorId id) {
      return cast(parameter_at(b, id, shape, at, quantization.axis, quantization.block),
                  DType::f32);
    };
    Expr level = cast(b.at(x, at), DType::f32);
    if (quantization.zero_point) level = level - parameter(*quantization.zero_point);
    return cast(level * parameter(quantization.scale), type);
  });
}

Quantization fit_quantization(Builder& b, TensorId x) {
  const size_t rank = b.shape(x).size();
  // Row by row first, which threads can share, and which can join the kernel that makes the rows.
  const auto of_rows = [&](Reducer reducer) {
    return rank < 2 ? x : reduce_over(b, x, reducer, {{rank - 1}, true});
  };
  const TensorId least = of_rows(Reducer::min);
  const TensorId most = of_rows(Reducer::max);
  const Over all = {dims_between(0, rank), false};
  const TensorId below = unary(b, reduce_over(b, least, Reducer::min, all),
                               [](const Expr& lowest) { return relu(-lowest); });
  const TensorId scale = binary(b, below, reduce_over(b, most, Reducer::max, all),
                                [](const Expr& depth, const Expr& highest) {
                                  const Expr span = relu(highest) + depth;
                                  return select(apply(Op::equal, span, like(span, 0)),
                                                like(span, 1), span / like(span, 255));
                                });
  return {scale, quantize(b, below, {scale}, DType::u8)};
}

Quantization fit_blocks(Builder& b, TensorId x, int64_t block) {
  const Shape shape = b.shape(x);
  const size_t dim = shape.size() - 1;
  const TensorId largest =
      b.reduce(Reducer::max, replaced(shape, dim, ceil_quotient(shape[dim], block)), {block},
               [&](const Indices& at, const Indices& over) -> Builder::Term {
                 const Index place = (at[dim] * block) + over[0];
                 return {apply(Op::abs, cast(b.at(x, replaced(at, dim, place)), DType::f32)),
                         Predicate::below(place, shape[dim])};
               });
  return {unary(b, largest, [](const Expr& size) { return size / like(size, INT8_MAX); }),
          {},
          -1,
          block};
}

TensorId unpack_rows(Builder& b, TensorId bytes, DType type, const Shape& shape,
                     const Size& pitch) {
  const Shape found = b.shape(bytes);
  if (b.type(bytes) != DType::u8 || product(found) != shape[0] * pitch) {
    throw InputError("{} rows of packed {} expect {} elements of uint8, found {} of {}",
                     shape[0].text(), numpy_name_of(type), (shape[0] * pitch).text(),
                     product(found).text(), numpy_name_of(b.type(bytes)));
  }
  const int64_t in_byte = 8 / bits_of(type);
  return b.map(shape, [&](const Indices& at) {
    const Expr byte = b.at(bytes, unflatten((at[0] * pitch) + (at[1] / in_byte), found));
    const Expr shift = cast(index_value(at[1] % in_byte * bits_of(type)), DType::u8);
    return cast(apply(Op::shift_right, byte, shift), type);
  });
}

TensorId without_zero_point(Builder& b, TensorId x, std::optional<TensorId> zero_point,
                            int64_t axis) {
  expect_integers(b.type(x));
  const Shape shape = b.shape(x);
  return b.map(shape, [&](const Indices& at) {
    const Expr level = cast(b.at(x, at), DType::i32);
    if (!zero_point) return level;
    return level - cast(parameter_at(b, *zero_point, shape, at, axis, 0), DType::i32);
  });
}

}  // namespace sunward::ops
