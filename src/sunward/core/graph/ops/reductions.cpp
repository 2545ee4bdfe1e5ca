#include "sunward/core/graph/ops/reductions.h"

#include <algorithm>
#include <limits>

#include "sunward/core/graph/ops/views.h"

namespace sunward::ops {

TensorId reduce_over(Builder& b, TensorId x, Reducer reducer, const Over& over,
                     const UnaryFormula& term) {
  if (over.dims.empty()) return term ? unary(b, x, term) : x;
  const Shape from = b.shape(x);
  DimList reduced = over.dims;
  std::ranges::sort(reduced);
  Shape shape;
  DimList origins;
  for (size_t dim = 0; dim < from.size(); ++dim) {
    if (contains(reduced, dim) && !over.keep) continue;
    shape.push_back(contains(reduced, dim) ? 1 : from[dim]);
    origins.push_back(dim);
  }
  return b.reduce(reducer, shape, pick(from, reduced),
                  [&](const Indices& at, const Indices& inner) {
                    Indices source(from.size());
                    for (size_t i = 0; i < at.size(); ++i) source[origins[i]] = at[i];
                    for (size_t i = 0; i < inner.size(); ++i) source[reduced[i]] = inner[i];
                    const Expr value = b.at(x, source);
                    return Builder::Term{term ? term(value) : value};
                  });
}

TensorId mean(Builder& b, TensorId x, const Over& over) {
  const Size count = product(pick(b.shape(x), over.dims));
  return unary(b, reduce_over(b, widened(b, x), Reducer::sum, over),
               [&](const Expr& sum) { return cast(sum / number(sum.type(), count), b.type(x)); });
}

TensorId log_sum_exp(Builder& b, TensorId x, const Over& over) {
  const TensorId wide = widened(b, x);
  // An infinite maximum is no use as a shift: it would turn the answer into NaN.
  const TensorId shift =
      unary(b, reduce_over(b, wide, Reducer::max, {over.dims}), [](const Expr& top) {
        const Expr infinity = like(top, std::numeric_limits<double>::infinity());
        return select(apply(Op::less, apply(Op::abs, top), infinity), top, like(top, 0));
      });
  const TensorId terms =
      binary(b, wide, shift, [](const Expr& v, const Expr& s) { return apply(Op::exp, v - s); });
  const TensorId result = binary(
      b, reduce_over(b, terms, Reducer::sum, {over.dims}), shift,
      [&](const Expr& sum, const Expr& s) { return cast(apply(Op::log, sum) + s, b.type(x)); });
  return over.keep ? result : squeeze(b, result, over.dims);
}

TensorId last_extreme(Builder& b, TensorId x, Reducer reducer, size_t dim, bool keep) {
  const Size last = b.shape(x).at(dim) - 1;
  return unary(b, reduce_over(b, flip(b, x, dim), reducer, {{dim}, keep}),
               [&](const Expr& from_end) { return index_value(last) - from_end; });
}

TensorId cumulative(Builder& b, TensorId x, Reducer reducer, size_t dim, ScanOptions options) {
  if (options.reverse) {
    return flip(b, cumulative(b, flip(b, x, dim), reducer, dim, {options.exclusive, false}), dim);
  }
  const Shape shape = b.shape(x);
  const DType type = b.type(x);
  const Axes axes = make_axes("i", shape);
  const Indices at = indices_of(axes);
  const Index source = at.at(dim) - (options.exclusive ? 1 : 0);
  const Expr body = guarded(Predicate::at_least(source, 0), b.at(x, replaced(at, dim, source)),
                            constant(type, identity_of(reducer, type)));
  return b.add({.axes = axes, .body = body, .kind = Scan{reducer, dim}}, type, shape);
}

}  // namespace sunward::ops
