#pragma once

#include <functional>
#include <vector>

#include "sunward/core/graph/builder.h"

// Operands broadcast as in NumPy. Types are never promoted.

namespace sunward::ops {

using UnaryFormula = std::function<Expr(const Expr&)>;
using BinaryFormula = std::function<Expr(const Expr&, const Expr&)>;
using Formula = std::function<Expr(const std::vector<Expr>&)>;

TensorId elementwise(Builder& b, const std::vector<TensorId>& operands, const Formula& formula);
TensorId unary(Builder& b, TensorId x, const UnaryFormula& formula);
TensorId binary(Builder& b, TensorId x, TensorId y, const BinaryFormula& formula);
TensorId binary(Builder& b, TensorId x, TensorId y, Op op);
TensorId where(Builder& b, TensorId condition, TensorId if_true, TensorId if_false);

TensorId cast_to(Builder& b, TensorId x, DType type);
/// f32 for shorter floats, whose sums overflow early; other types stay.
TensorId widened(Builder& b, TensorId x);

TensorId full(Builder& b, const Shape& shape, const Expr& value);
/// A tensor of integers that are known as formulas: a constant unless one has a size symbol.
TensorId from_sizes(Builder& b, DType type, const Dims& dims, const std::vector<Size>& values);
/// Keeps the elements of the last two dimensions on one side of `diagonal`, and zeroes the rest.
TensorId triangle(Builder& b, TensorId x, bool upper, const Size& diagonal);

}  // namespace sunward::ops
