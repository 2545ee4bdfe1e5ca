#pragma once

#include "sunward/graph/expr.h"

// Functions of single elements, written in the scalar operations.

namespace sunward::ops {

Expr is_nan(const Expr& x);
Expr sign(const Expr& x);
Expr reciprocal(const Expr& x);
Expr clamp(const Expr& x, double low, double high);
/// The result has the type of `base`. Common constant exponents become products and roots.
Expr power(const Expr& base, const Expr& exponent);
/// The remainder with the divisor's sign, as in Python.
Expr floor_remainder(const Expr& x, const Expr& divisor);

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
