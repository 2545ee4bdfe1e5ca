#include "sunward/core/graph/ops/complex.h"

#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::ops {

Pair split_pairs(Builder& b, TensorId x) {
  const Shape from = expect_min_rank(b, "taking pairs apart", x, 1);
  const Shape shape = part(from, 0, from.size() - 1);
  expect_shape(b, "taking pairs apart", "a tensor", from, joined(shape, {2}));
  const auto side = [&](int64_t which) {
    return b.map(shape, [&](const Indices& at) { return b.at(x, joined(at, {which})); });
  };
  return {side(0), side(1)};
}

TensorId join_pairs(Builder& b, const Pair& pair) {
  const size_t rank = b.shape(pair.first).size();
  return concat(b, {unsqueeze(b, pair.first, {rank}), unsqueeze(b, pair.second, {rank})}, rank);
}

Complex operator*(const Complex& x, const Complex& y) {
  return {(x.real * y.real) - (x.imaginary * y.imaginary),
          (x.real * y.imaginary) + (x.imaginary * y.real)};
}

Complex operator/(const Complex& x, const Complex& y) {
  const Expr size = apply(Op::max, apply(Op::abs, y.real), apply(Op::abs, y.imaginary));
  // A divisor of zero divides each part, as a real one would.
  const Expr is_zero = apply(Op::equal, size, like(size, 0));
  const Complex unit{y.real / size, -y.imaginary / size};
  const Expr norm = (unit.real * unit.real) + (unit.imaginary * unit.imaginary);
  const Complex top = x * unit;
  return {select(is_zero, x.real, top.real / norm) / size,
          select(is_zero, x.imaginary, top.imaginary / norm) / size};
}

Complex from_polar(const Expr& length, const Expr& angle) {
  return {length * apply(Op::cos, angle), length * apply(Op::sin, angle)};
}

Complex complex_exp(const Complex& z) {
  const Complex result = from_polar(apply(Op::exp, z.real), z.imaginary);
  const Expr is_real = apply(Op::equal, z.imaginary, like(z.real, 0));
  return {result.real, select(is_real, z.imaginary, result.imaginary)};
}

Complex complex_log(const Complex& z) {
  return {apply(Op::log, hypotenuse(z.real, z.imaginary)), angle_of(z.imaginary, z.real)};
}

// The larger part is a sum without cancellation, and the other follows from their product.
Complex complex_sqrt(const Complex& z) {
  const Expr zero = like(z.real, 0);
  const Expr larger = apply(
      Op::sqrt, scaled(hypotenuse(z.real, z.imaginary), 0.5) + scaled(apply(Op::abs, z.real), 0.5));
  const Expr smaller = select(apply(Op::equal, z.imaginary, zero), zero,
                              scaled(apply(Op::abs, z.imaginary), 0.5) / larger);
  const Expr is_left = apply(Op::less, z.real, zero);
  return {select(is_left, smaller, larger),
          apply(Op::copysign, select(is_left, larger, smaller), z.imaginary)};
}

Complex complex_sin(const Complex& z) {
  return {apply(Op::sin, z.real) * apply(Op::cosh, z.imaginary),
          apply(Op::cos, z.real) * apply(Op::sinh, z.imaginary)};
}

Complex complex_cos(const Complex& z) {
  return {apply(Op::cos, z.real) * apply(Op::cosh, z.imaginary),
          -(apply(Op::sin, z.real) * apply(Op::sinh, z.imaginary))};
}

}  // namespace sunward::ops
