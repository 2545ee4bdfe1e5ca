#include "sunward/graph/ops/formulas.h"

#include <cmath>
#include <numbers>
#include <optional>

#include "sunward/graph/ops/shapes.h"

namespace sunward::ops {
namespace {

Expr is_negative(const Expr& x) { return apply(Op::less, x, like(x, 0)); }
Expr is_positive(const Expr& x) { return apply(Op::less, like(x, 0), x); }

std::optional<Expr> power_by_products(const Expr& x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (exponent == 4) return (x * x) * (x * x);
  if (!is_float(x.type())) return std::nullopt;
  if (exponent == 0.5) return apply(Op::sqrt, x);
  if (exponent == 1.5) return x * apply(Op::sqrt, x);
  if (exponent == -0.5) return reciprocal(apply(Op::sqrt, x));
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

Expr power(const Expr& base, const Expr& exponent) {
  if (exponent->kind == ExprNode::Kind::constant) {
    const double value = convert(exponent->value, exponent.type(), DType::f64).real;
    if (auto result = power_by_products(base, value)) return *result;
  }
  const bool integer_to_real = !is_float(base.type()) && is_float(exponent.type());
  const DType type = integer_to_real ? DType::f64 : base.type();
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
  return select(apply(Op::equal, divisor, like(x, 0)), x / divisor, quotient);
}

Expr truncated(const Expr& x) {
  return is_float(x.type()) ? select(is_negative(x), apply(Op::ceil, x), apply(Op::floor, x)) : x;
}

Expr complementary_erf(const Expr& x) { return apply(Op::erfc, x); }

Expr angle_of(const Expr& y, const Expr& x) {
  const auto has_sign_bit = [](const Expr& v) {
    return apply(Op::bit_or, is_negative(v), is_negative(reciprocal(v)));
  };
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

Expr hard_swish(const Expr& x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); }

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
