#include "sunward/core/graph/ops/formulas.h"

#include <cmath>
#include <limits>
#include <numbers>
#include <optional>

#include "sunward/core/graph/ops/shapes.h"

namespace sunward::ops {
namespace {

constexpr double kInfinite = std::numeric_limits<double>::infinity();

Expr is_negative(const Expr& x) { return apply(Op::less, x, like(x, 0)); }
Expr is_positive(const Expr& x) { return apply(Op::less, like(x, 0), x); }

Expr has_sign_bit(const Expr& x) {
  return apply(Op::bit_or, is_negative(x), is_negative(reciprocal(x)));
}

/// pow(x, 0.5), which unlike a square root is positive at -0 and at minus infinity.
Expr half_power(const Expr& x) {
  const Expr is_lowest = apply(Op::equal, x, like(x, -kInfinite));
  return apply(Op::sqrt, select(is_lowest, -x, select(is_negative(x), x, apply(Op::abs, x))));
}

std::optional<Expr> power_by_products(const Expr& x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (exponent == 4) return (x * x) * (x * x);
  if (!is_float(x.type())) return std::nullopt;
  if (exponent == 0.5) return half_power(x);
  if (exponent == 1.5) return apply(Op::abs, x) * half_power(x);
  if (exponent == -0.5) return reciprocal(half_power(x));
  if (exponent == -1) return reciprocal(x);
  if (exponent == -2) return reciprocal(x * x);
  return std::nullopt;
}

}  // namespace

Expr is_nan(const Expr& x) { return apply(Op::bit_not, apply(Op::equal, x, x)); }

Expr sign(const Expr& x) {
  return select(is_positive(x), like(x, 1), select(is_negative(x), like(x, -1), x));
}

Expr reciprocal(const Expr& x) { return like(x, 1) / x; }

Expr clamp(const Expr& x, double low, double high) {
  return apply(Op::min, apply(Op::max, x, like(x, low)), like(x, high));
}

Expr saturating_cast(const Expr& x, DType type) {
  if (!is_float(type) || bits_of(type) > 8) return cast(x, type);
  const int code = format_of(type).largest_code();
  const double largest = read_scalar(type, &code, 0).real;
  return cast(clamp(x.type() == DType::f64 ? x : cast(x, DType::f32), -largest, largest), type);
}

Expr wrapping_cast(const Expr& x, DType type) {
  if (!is_float(x.type()) || !is_integer(type)) return cast(x, type);
  const Expr real = is_short_float(x.type()) ? cast(x, DType::f32) : x;
  const DType whole = bits_of(type) > 32 || type == DType::u32 ? DType::i64 : DType::i32;
  const double limit = std::ldexp(1.0, bits_of(whole) - 1);
  const Expr fits = apply(Op::less, apply(Op::abs, real), like(real, limit));
  const Expr wrapped = cast(select(fits, cast(real, whole), constant(whole, -limit)), type);
  return type == DType::u64 ? select(is_positive(real), cast(real, type), wrapped) : wrapped;
}

Expr power(const Expr& base, const Expr& exponent) {
  if (exponent->kind == ExprNode::Kind::constant) {
    const double value = convert(exponent->value, exponent.type(), DType::f64).real;
    if (auto result = power_by_products(base, value)) return *result;
  }
  const bool integer_to_real = !is_float(base.type()) && is_float(exponent.type());
  const bool is_short = is_short_float(base.type()) && exponent.type() != base.type();
  const DType type = integer_to_real ? DType::f64 : is_short ? DType::f32 : base.type();
  return cast(apply(Op::pow, cast(base, type), cast(exponent, type)), base.type());
}

Expr floor_remainder(const Expr& x, const Expr& divisor) {
  const Expr rest = apply(Op::rem, x, divisor);
  const Expr wrong_sign = select(is_negative(divisor), is_positive(rest), is_negative(rest));
  return select(wrong_sign, rest + divisor, rest);
}

Expr floor_quotient(const Expr& x, const Expr& divisor) {
  // Without its remainder the division is exact, or nearly so.
  const Expr rest = apply(Op::rem, x, divisor);
  const Expr towards_zero = (x - rest) / divisor;
  const Expr whole = is_float(x.type()) ? apply(Op::round, towards_zero) : towards_zero;
  const Expr wrong_sign = select(is_negative(divisor), is_positive(rest), is_negative(rest));
  const Expr quotient = select(wrong_sign, whole - like(x, 1), whole);
  if (!is_float(x.type())) return quotient;
  // A quotient of zero has the true one's sign.
  const Expr exact = x / divisor;
  const Expr with_sign = select(apply(Op::equal, quotient, like(x, 0)),
                                apply(Op::floor, scaled(exact, 0.5)), quotient);
  return select(apply(Op::equal, divisor, like(x, 0)), exact, with_sign);
}

Expr truncated(const Expr& x) {
  return is_float(x.type()) ? select(is_negative(x), apply(Op::ceil, x), apply(Op::floor, x)) : x;
}

Expr logarithm(const Expr& x, double base) {
  const auto estimate = [&](const Expr& v) {
    return scaled(apply(Op::log, v), 1 / std::log(base));
  };
  // Only what is left beside the nearest whole power is estimated. That power must be normal.
  const double most = std::floor((x.type() == DType::f64 ? 1022 : 126) / std::log2(base));
  const Expr whole = clamp(apply(Op::round, estimate(x)), -most, most);
  return whole + estimate(x / apply(Op::pow, like(x, base), whole));
}

Expr factor_for_squares(const Expr& magnitude) {
  const bool is_f64 = magnitude.type() == DType::f64;
  const auto two_to = [&](int exponent) { return like(magnitude, std::ldexp(1.0, exponent)); };
  const int far = is_f64 ? 400 : 40;
  const int step = is_f64 ? 600 : 88;
  return select(apply(Op::less, two_to(far), magnitude), two_to(-step),
                select(apply(Op::less, magnitude, two_to(-far)), two_to(step), two_to(0)));
}

Expr hypotenuse(const Expr& x, const Expr& y) {
  const Expr a = apply(Op::abs, x);
  const Expr b = apply(Op::abs, y);
  const Expr factor = factor_for_squares(apply(Op::max, a, b));
  const Expr length = apply(Op::sqrt, (a * factor * (a * factor)) + (b * factor * (b * factor)));
  const Expr infinity = like(x, kInfinite);
  return select(apply(Op::bit_or, apply(Op::equal, a, infinity), apply(Op::equal, b, infinity)),
                infinity, length / factor);
}

Expr log_normal_cdf(const Expr& x) {
  const Expr tail =
      scaled(apply(Op::erfc, scaled(apply(Op::abs, x), 1 / std::numbers::sqrt2)), 0.5);
  // Before erfc underflows, its asymptotic series 1 - 1/x^2 + 3/x^4 - ... takes over.
  const Expr inverse = reciprocal(x * x);
  Expr series = like(x, 1);
  for (int odd = 11; odd > 0; odd -= 2) series = like(x, 1) - (scaled(inverse, odd) * series);
  const Expr far =
      apply(Op::log, scaled(series, std::numbers::inv_sqrtpi / std::numbers::sqrt2) / -x) -
      (scaled(x, 0.5) * x);
  const Expr is_far = apply(Op::less, x, like(x, x.type() == DType::f64 ? -35 : -10));
  return select(is_negative(x), select(is_far, far, apply(Op::log, tail)), apply(Op::log1p, -tail));
}

Expr angle_of(const Expr& y, const Expr& x) {
  const Expr up = apply(Op::abs, y);
  const Expr along = apply(Op::abs, x);
  const Expr slope = select(apply(Op::equal, up, along), sign(up), up / along);
  const Expr acute = apply(Op::atan, slope);
  const Expr angle = select(has_sign_bit(x), like(x, std::numbers::pi) - acute, acute);
  return select(has_sign_bit(y), -angle, angle);
}

Expr relu(const Expr& x) { return apply(Op::max, x, like(x, 0)); }

Expr leaky_relu(const Expr& x, const Expr& slope) { return select(is_negative(x), x * slope, x); }

Expr elu(const Expr& x, double alpha) {
  return select(is_negative(x), scaled(apply(Op::expm1, x), alpha), x);
}

Expr celu(const Expr& x, double alpha) {
  return select(is_negative(x), scaled(apply(Op::expm1, scaled(x, 1 / alpha)), alpha), x);
}

Expr sigmoid(const Expr& x) { return reciprocal(like(x, 1) + apply(Op::exp, -x)); }

Expr hard_sigmoid(const Expr& x, double slope, double offset) {
  return clamp(scaled(x, slope) + like(x, offset), 0, 1);
}

// Adding first is exact near -3, where the result is small.
Expr hard_swish(const Expr& x) { return x * scaled(clamp(x + like(x, 3), 0, 6), 1.0 / 6); }

Expr swish(const Expr& x, double alpha) { return x * sigmoid(scaled(x, alpha)); }

// The exponent is never positive, so nothing overflows.
Expr softplus(const Expr& x) {
  return relu(x) + apply(Op::log1p, apply(Op::exp, -apply(Op::abs, x)));
}

Expr softsign(const Expr& x) { return x / (like(x, 1) + apply(Op::abs, x)); }

Expr mish(const Expr& x) { return x * apply(Op::tanh, softplus(x)); }

Expr gelu(const Expr& x) {
  return scaled(x, 0.5) * (like(x, 1) + apply(Op::erf, scaled(x, 1 / std::numbers::sqrt2)));
}

Expr tanh_gelu(const Expr& x) {
  const Expr inner = scaled(x + scaled(x * x * x, 0.044715), std::sqrt(2 / std::numbers::pi));
  return scaled(x, 0.5) * (like(x, 1) + apply(Op::tanh, inner));
}

Expr scaled(const Expr& x, double factor) { return factor == 1 ? x : x * like(x, factor); }

}  // namespace sunward::ops
