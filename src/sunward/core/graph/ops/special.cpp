#include "sunward/core/graph/ops/special.h"

#include <array>
#include <cmath>
#include <numbers>
#include <span>

#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/shapes.h"

namespace sunward::ops {
namespace {

/// From here on, Stirling's series has all the digits of an f64.
constexpr int kStirlingStart = 10;
/// B2, B4 and so on.
constexpr std::array kBernoulliNumbers{1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                       5.0 / 66, -691.0 / 2730, 7.0 / 6};

/// The highest coefficient comes first.
Expr horner(const Expr& x, std::span<const double> coefficients) {
  Expr sum = like(x, coefficients[0]);
  for (const double coefficient : coefficients.subspan(1)) sum = (sum * x) + like(x, coefficient);
  return sum;
}

/// The sum of B2k / (divisor(2k) x^(2k - 2)).
Expr stirling_series(const Expr& x, double (*divisor)(double)) {
  std::vector<double> coefficients;
  for (size_t k = kBernoulliNumbers.size(); k > 0; --k)
    coefficients.push_back(kBernoulliNumbers[k - 1] / divisor(2.0 * static_cast<double>(k)));
  return horner(reciprocal(x * x), coefficients);
}

/// An argument of the gamma function, mirrored to lie from 1/2 on, and moved into Stirling's range.
struct GammaArgument {
  Expr x;
  Expr is_mirrored = apply(Op::less, x, like(x, 0.5));
  Expr near = apply(Op::max, x, like(x, 1) - x);
  Expr is_moved = apply(Op::less, near, like(x, kStirlingStart));
  Expr far = near + select(is_moved, like(x, kStirlingStart), like(x, 0));
  Expr angle = scaled(x - apply(Op::round, x), std::numbers::pi);
};

/// Newton's step towards erf(y) = x, for x from 0 to below 1. The tail goes by log(erfc).
Expr closer_to_inverse_erf(const Expr& y, const Expr& x) {
  const Expr slope = scaled(apply(Op::exp, -(y * y)), 2 * std::numbers::inv_sqrtpi);
  const Expr tail = apply(Op::erfc, y);
  const Expr gap = select(apply(Op::less, x, like(x, 0.5)), x - apply(Op::erf, y),
                          tail * apply(Op::log, tail / (like(x, 1) - x)));
  return select(apply(Op::less, x, like(x, 1)), y + (gap / slope), y);
}

}  // namespace

Expr log_gamma(const Expr& x) {
  const GammaArgument z{cast(x, DType::f64)};
  Expr steps = z.near;
  for (int i = 1; i < kStirlingStart; ++i) steps = steps * (z.near + like(z.x, i));
  const Expr stirling = ((z.far - like(z.x, 0.5)) * (apply(Op::log, z.far) - like(z.x, 1))) +
                        like(z.x, (std::log(2 * std::numbers::pi) - 1) / 2) +
                        (stirling_series(z.far, [](double n) { return n * (n - 1); }) / z.far);
  const Expr right = stirling - apply(Op::log, select(z.is_moved, steps, like(z.x, 1)));
  const Expr sine = apply(Op::abs, apply(Op::sin, z.angle));
  const Expr value = select(
      z.is_mirrored, like(z.x, std::log(std::numbers::pi)) - apply(Op::log, sine) - right, right);
  const Expr is_zero =
      apply(Op::bit_or, apply(Op::equal, x, like(x, 1)), apply(Op::equal, x, like(x, 2)));
  const Expr is_infinite = apply(Op::equal, apply(Op::abs, x), like(x, INFINITY));
  return select(is_infinite, like(x, INFINITY), select(is_zero, like(x, 0), cast(value, x.type())));
}

Expr digamma(const Expr& x) {
  const GammaArgument z{cast(x, DType::f64)};
  Expr steps = reciprocal(z.near);
  for (int i = 1; i < kStirlingStart; ++i) steps = steps + reciprocal(z.near + like(z.x, i));
  const Expr right = apply(Op::log, z.far) - (like(z.x, 0.5) / z.far) -
                     (stirling_series(z.far, [](double n) { return n; }) / (z.far * z.far)) -
                     select(z.is_moved, steps, like(z.x, 0));
  const Expr is_pole = apply(Op::equal, z.angle, like(z.x, 0));
  const Expr at_pole = select(apply(Op::equal, z.x, like(z.x, 0)), reciprocal(z.x), like(z.x, NAN));
  const Expr mirror =
      select(is_pole, at_pole, like(z.x, std::numbers::pi) / apply(Op::tan, z.angle));
  return cast(right - select(z.is_mirrored, mirror, like(z.x, 0)), x.type());
}

// The coefficients are from M. Giles, "Approximating the erfinv function", and suffice for an f32.
TensorId inverse_erf(Builder& b, TensorId x) {
  constexpr std::array kCentre{2.81022636e-08,  3.43273939e-07, -3.5233877e-06,
                               -4.39150654e-06, 0.00021858087,  -0.00125372503,
                               -0.00417768164,  0.246640727,    1.50140941};
  constexpr std::array kTail{-0.000200214257, 0.000100950558, 0.00134934322,
                             -0.00367342844,  0.00573950773,  -0.0076224613,
                             0.00943887047,   1.00167406,     2.83297682};
  const TensorId size = unary(b, widened(b, x), [](const Expr& e) { return apply(Op::abs, e); });
  TensorId y = unary(b, size, [&](const Expr& e) {
    const Expr w = -apply(Op::log, (like(e, 1) - e) * (like(e, 1) + e));
    const Expr far = apply(Op::sqrt, apply(Op::min, w, like(w, 16))) - like(w, 3);
    const Expr ratio = select(apply(Op::less, w, like(w, 5)), horner(w - like(w, 2.5), kCentre),
                              horner(far, kTail));
    return select(apply(Op::equal, e, like(e, 1)), like(e, INFINITY), ratio * e);
  });
  for (int step = 0; step < 5 && b.type(x) == DType::f64; ++step)
    y = binary(b, y, size, closer_to_inverse_erf);
  return binary(b, y, x, [](const Expr& e, const Expr& sign) {
    return apply(Op::copysign, cast(e, sign.type()), sign);
  });
}

// Each node doubles the number of elements that a sum covers.
TensorId log_cumulative_sum_exp(Builder& b, TensorId x, size_t dim) {
  const Shape shape = b.shape(x);
  TensorId sums = widened(b, x);
  for (int64_t reach = 1; reach < largest(shape[dim]); reach *= 2) {
    sums = b.map(shape, [&](const Indices& at) {
      const Expr own = b.at(sums, at);
      const Expr earlier =
          guarded(Predicate::at_least(at[dim], reach),
                  b.at(sums, replaced(at, dim, at[dim] - reach)), like(own, -INFINITY));
      // Equal infinities have no difference.
      const Expr gap = select(apply(Op::equal, own, earlier), like(own, 0), own - earlier);
      return apply(Op::max, own, earlier) + apply(Op::log1p, apply(Op::exp, -apply(Op::abs, gap)));
    });
  }
  return cast_to(b, sums, b.type(x));
}

}  // namespace sunward::ops
