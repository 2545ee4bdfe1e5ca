#pragma once

#include "sunward/core/graph/builder.h"

// The graph has no complex type. A complex tensor is two real ones, and a complex formula too.

namespace sunward::ops {

struct Complex {
  Expr real;
  Expr imaginary;
};

/// Two tensors of one shape and type: the parts of complex numbers, or the words of JAX's keys.
struct Pair {
  TensorId first = 0;
  TensorId second = 0;
};

/// From a tensor whose last dimension holds the two, as memory does, and back.
Pair split_pairs(Builder& b, TensorId x);
TensorId join_pairs(Builder& b, const Pair& pair);

Complex operator*(const Complex& x, const Complex& y);
/// Without overflow on the way.
Complex operator/(const Complex& x, const Complex& y);
Complex from_polar(const Expr& length, const Expr& angle);
Complex complex_exp(const Complex& z);
/// These two are cut along the negative reals.
Complex complex_log(const Complex& z);
Complex complex_sqrt(const Complex& z);
Complex complex_sin(const Complex& z);
Complex complex_cos(const Complex& z);

}  // namespace sunward::ops
