#include "sunward/core/graph/ops/linear.h"

#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/shapes.h"
#include "sunward/error.h"

namespace sunward::ops {
namespace {

void expect_same_depth(const Builder& b, TensorId left, TensorId right, const Size& left_depth,
                       const Size& right_depth) {
  if (left_depth == right_depth) return;
  throw ShapeError("matmul expects equal inner dimensions, found {} times {}",
                   text_of(b, b.shape(left)), text_of(b, b.shape(right)))
      .about({left_depth}, {right_depth});
}

Shape batch_of(const Shape& shape) {
  return shape.size() > 2 ? part(shape, 0, shape.size() - 2) : Shape{};
}

}  // namespace

TensorId matmul(Builder& b, TensorId left, TensorId right) {
  const Shape l = expect_min_rank(b, "matmul", left, 1);
  const Shape r = expect_min_rank(b, "matmul", right, 1);
  const bool has_rows = l.size() > 1;
  const bool has_columns = r.size() > 1;
  expect_same_depth(b, left, right, l.back(), r[has_columns ? r.size() - 2 : 0]);
  Shape shape = broadcast_shapes(b, batch_of(l), batch_of(r));
  const size_t batch_rank = shape.size();
  if (has_rows) shape.push_back(l[l.size() - 2]);
  if (has_columns) shape.push_back(r.back());
  return b.reduce(Reducer::sum, shape, {l.back()}, [&](const Indices& at, const Indices& over) {
    const Indices batch = part(at, 0, batch_rank);
    Indices in_left = broadcast_indices(batch_of(l), batch);
    if (has_rows) in_left.push_back(at[batch_rank]);
    Indices in_right = joined(broadcast_indices(batch_of(r), batch), over);
    if (has_columns) in_right.push_back(at.back());
    return Builder::Term{b.at(left, joined(in_left, over)) * b.at(right, in_right)};
  });
}

TensorId gemm(Builder& b, TensorId left, TensorId right, std::optional<TensorId> bias,
              const GemmOptions& options) {
  const DType type = b.type(left);
  const bool has_bias = bias && options.beta != 0;
  // A short float is rounded once, at the end: the bias may cancel the sum, or alpha shrink it.
  const auto wide = [&](const Expr& x) {
    return is_short_float(x.type()) && (has_bias || options.alpha != 1) ? cast(x, DType::f32) : x;
  };
  const Shape l = expect_min_rank(b, "gemm", left, 1);
  const Shape r = expect_rank(b, "gemm", right, 2);
  const size_t inner = l.size() - (options.transpose_left && l.size() > 1 ? 2 : 1);
  expect_same_depth(b, left, right, l[inner], r[options.transpose_right ? 1 : 0]);
  const Shape shape =
      joined(joined(part(l, 0, inner), part(l, inner + 1)), {r[options.transpose_right ? 0 : 1]});
  const TensorId sum =
      b.reduce(Reducer::sum, shape, {l[inner]}, [&](const Indices& at, const Indices& over) {
        const Indices in_left =
            joined(joined(part(at, 0, inner), over), part(at, inner, l.size() - 1));
        const Indices in_right =
            options.transpose_right ? Indices{at.back(), over[0]} : Indices{over[0], at.back()};
        return Builder::Term{wide(b.at(left, in_left)) * wide(b.at(right, in_right))};
      });
  if (has_bias) {
    expect_broadcast(b, "gemm", b.shape(*bias), shape);
    return binary(b, sum, *bias, [&](const Expr& x, const Expr& c) {
      return cast(scaled(x, options.alpha) + scaled(wide(c), options.beta), type);
    });
  }
  if (options.alpha == 1) return sum;
  return unary(b, sum, [&](const Expr& x) { return cast(scaled(x, options.alpha), type); });
}

}  // namespace sunward::ops
