#pragma once

#include "sunward/core/graph/expr.h"

// Functions of single elements, written in the scalar operations.

namespace sunward::ops {

Expr is_nan(const Expr& x);
Expr sign(const Expr& x);
Expr reciprocal(const Expr& x);
Expr clamp(const Expr& x, double low, double high);
/// A cast that gives a float of 8 bits or fewer its largest value instead of overflowing.
Expr saturating_cast(const Expr& x, DType type);
/// A cast as x86 processors make it. A float wraps into a narrow integer, and one that is NaN or
/// too large even for an i32 or i64 gives the lowest of those.
Expr wrapping_cast(const Expr& x, DType type);
/// The result has the type of `base`. Common constant exponents become products and roots.
Expr power(const Expr& base, const Expr& exponent);
/// The remainder with the divisor's sign, as in Python.
Expr floor_remainder(const Expr& x, const Expr& divisor);

/// The quotient that goes with it.
Expr floor_quotient(const Expr& x, const Expr& divisor);
/// Rounds towards zero.
Expr truncated(const Expr& x);
/// Exact at the whole powers of `base`, so that its floor counts digits.
Expr logarithm(const Expr& x, double base);
/// A power of two that takes numbers up to this size to where their squares are in range.
Expr factor_for_squares(const Expr& magnitude);
/// sqrt(x^2 + y^2), without overflow or underflow on the way.
Expr hypotenuse(const Expr& x, const Expr& y);
/// The logarithm of the standard normal distribution function, accurate in both tails.
Expr log_normal_cdf(const Expr& x);
/// atan2(y, x)
Expr angle_of(const Expr& y, const Expr& x);

Expr relu(const Expr& x);
Expr leaky_relu(const Expr& x, const Expr& slope);
Expr elu(const Expr& x, double alpha);
Expr celu(const Expr& x, double alpha);
Expr sigmoid(const Expr& x);
Expr hard_sigmoid(const Expr& x, double slope, double offset);
Expr hard_swish(const Expr& x);
/// x * sigmoid(alpha * x)
Expr swish(const Expr& x, double alpha);
Expr softplus(const Expr& x);
Expr softsign(const Expr& x);
Expr mish(const Expr& x);
Expr gelu(const Expr& x);
Expr tanh_gelu(const Expr& x);

/// x * factor, or `x` itself for a factor of 1.
Expr scaled(const Expr& x, double factor);

}  // namespace sunward::ops
