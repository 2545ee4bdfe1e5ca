#include "sunward/core/graph/ops/elementwise.h"

#include <algorithm>

#include "sunward/core/graph/ops/shapes.h"

namespace sunward::ops {

TensorId elementwise(Builder& b, const std::vector<TensorId>& operands, const Formula& formula) {
  Shape shape;
  for (const TensorId operand : operands) shape = broadcast_shapes(b, shape, b.shape(operand));
  return b.map(shape, [&](const Indices& at) {
    std::vector<Expr> elements;
    elements.reserve(operands.size());
    for (const TensorId operand : operands) elements.push_back(broadcast_at(b, operand, at));
    return formula(elements);
  });
}

TensorId unary(Builder& b, TensorId x, const UnaryFormula& formula) {
  return elementwise(b, {x}, [&](const std::vector<Expr>& e) { return formula(e[0]); });
}

TensorId binary(Builder& b, TensorId x, TensorId y, const BinaryFormula& formula) {
  return elementwise(b, {x, y}, [&](const std::vector<Expr>& e) { return formula(e[0], e[1]); });
}

TensorId binary(Builder& b, TensorId x, TensorId y, Op op) {
  return elementwise(b, {x, y}, [&](const std::vector<Expr>& e) { return apply(op, e[0], e[1]); });
}

TensorId where(Builder& b, TensorId condition, TensorId if_true, TensorId if_false) {
  return elementwise(b, {condition, if_true, if_false},
                     [](const std::vector<Expr>& e) { return select(e[0], e[1], e[2]); });
}

TensorId cast_to(Builder& b, TensorId x, DType type) {
  if (b.type(x) == type) return x;
  return unary(b, x, [&](const Expr& value) { return cast(value, type); });
}

TensorId widened(Builder& b, TensorId x) {
  return is_short_float(b.type(x)) ? cast_to(b, x, DType::f32) : x;
}

TensorId full(Builder& b, const Shape& shape, const Expr& value) {
  return b.map(shape, [&](const Indices&) { return value; });
}

TensorId from_sizes(Builder& b, DType type, const Dims& dims, const std::vector<Size>& values) {
  if (std::ranges::all_of(values, &Size::is_constant)) {
    return b.constant(Array::of_integers(type, dims, to_dims(values)));
  }
  const Shape shape = to_shape(dims);
  return b.map(shape, [&](const Indices& at) {
    const Index place = flatten(at, shape);
    Expr element = index_value(values.back());
    for (int64_t i = std::ssize(values) - 2; i >= 0; --i) {
      element = select(test(Predicate::at_least(i, place)), index_value(values[i]), element);
    }
    return cast(element, type);
  });
}

TensorId triangle(Builder& b, TensorId x, bool upper, const Size& diagonal) {
  const Shape shape = expect_min_rank(b, "triangle", x, 2);
  return b.map(shape, [&](const Indices& at) {
    const Index offset = at.back() - at[at.size() - 2];
    const Expr value = b.at(x, at);
    return guarded(
        upper ? Predicate::at_least(offset, diagonal) : Predicate::at_least(diagonal, offset),
        value, like(value, 0));
  });
}

}  // namespace sunward::ops
