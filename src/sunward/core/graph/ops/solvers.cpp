#include "sunward/core/graph/ops/solvers.h"

#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/indexing.h"
#include "sunward/core/graph/ops/views.h"
#include "sunward/error.h"

namespace sunward::ops {
namespace {

int64_t order_of(const Builder& b, TensorId matrix) {
  constexpr int64_t kLargestOrder = 128;
  const Shape shape = expect_min_rank(b, "a solver", matrix, 2);
  const int64_t order = shape.back().value();
  if (shape.end()[-2] != order || order < 1 || order > kLargestOrder || !is_float(b.type(matrix))) {
    throw InputError("a solver expects square matrices of floats with 1 to {} rows, found {}{}",
                     kLargestOrder, numpy_name_of(b.type(matrix)), text_of(b, shape));
  }
  return order;
}

TensorId identity_like(Builder& b, TensorId matrix) {
  return b.map(b.shape(matrix), [&](const Indices& at) {
    return cast(test(Predicate::inside(at.back() - at.end()[-2], 1)), b.type(matrix));
  });
}

/// Clears the first column of `rows` outside the row `step`, and drops it. Also gives the pivot.
Elimination eliminate_column(Builder& b, TensorId rows, int64_t step) {
  const Shape shape = b.shape(rows);
  const size_t rank = shape.size() - 2;
  const Shape batch = part(shape, 0, rank);
  const TensorId distance = b.reduce(
      Reducer::argmax, batch, {shape[rank] - step}, [&](const Indices& at, const Indices& over) {
        return Builder::Term{apply(Op::abs, b.at(rows, joined(at, {over[0] + step, 0})))};
      });
  const TensorId best = b.map(joined(batch, {shape.back()}), [&](const Indices& at) {
    const Indices which = part(at, 0, rank);
    return indirect_load(rows, b.type(rows), joined(which, {0, at.back()}), {rank},
                         {b.at(distance, which) + index_value(step)});
  });
  const TensorId rest = b.map(replaced(shape, rank + 1, shape.back() - 1), [&](const Indices& at) {
    const Indices which = part(at, 0, rank);
    const Expr is_exchanged = apply(Op::equal, b.at(distance, which), index_value(at[rank] - step));
    const auto own = [&](const Index& column) {
      return select(is_exchanged, b.at(rows, joined(which, {step, column})),
                    b.at(rows, joined(which, {at[rank], column})));
    };
    // With 1 for a pivot of zero, the later ones stay finite, and their product is 0.
    const Expr pivot = b.at(best, joined(which, {0}));
    const Expr unit = b.at(best, joined(which, {at.back() + 1})) /
                      select(apply(Op::equal, pivot, like(pivot, 0)), like(pivot, 1), pivot);
    return select(test(Predicate::inside(at[rank] - step, 1)), unit,
                  own(at.back() + 1) - (own(0) * unit));
  });
  return {rest, b.map(joined(batch, {1}), [&](const Indices& at) {
            const Expr stays = apply(Op::equal, b.at(distance, part(at, 0, rank)), index_value(0));
            return select(stays, b.at(best, at), -b.at(best, at));
          })};
}

}  // namespace

Elimination eliminate(Builder& b, TensorId matrix, std::optional<TensorId> right) {
  const int64_t order = order_of(b, matrix);
  const size_t last = b.shape(matrix).size() - 1;
  TensorId rows = widened(b, concat(b, {matrix, right ? *right : identity_like(b, matrix)}, last));
  std::vector<TensorId> pivots;
  for (int64_t step = 0; step < order; ++step) {
    const Elimination next = eliminate_column(b, rows, step);
    rows = next.solution;
    pivots.push_back(next.pivots);
  }
  return {cast_to(b, rows, b.type(matrix)), concat(b, pivots, last - 1)};
}

TensorId cholesky(Builder& b, TensorId matrix) {
  const int64_t order = order_of(b, matrix);
  const size_t rank = b.shape(matrix).size() - 2;
  const Shape batch = part(b.shape(matrix), 0, rank);
  TensorId rest = widened(b, matrix);
  std::vector<TensorId> columns;
  for (int64_t step = 0; step < order; ++step) {
    const TensorId column = b.map(joined(batch, {order, 1}), [&](const Indices& at) {
      const Indices which = part(at, 0, rank);
      const Expr value = b.at(rest, joined(which, {at[rank] - step, 0})) /
                         apply(Op::sqrt, b.at(rest, joined(which, {0, 0})));
      return guarded(Predicate::at_least(at[rank], step), value, like(value, 0));
    });
    columns.push_back(column);
    rest = b.map(joined(batch, Shape(2, order - step - 1)), [&](const Indices& at) {
      const Indices which = part(at, 0, rank);
      const auto factor = [&](const Index& row) {
        return b.at(column, joined(which, {row + step + 1, 0}));
      };
      return b.at(rest, joined(which, {at[rank] + 1, at.back() + 1})) -
             (factor(at[rank]) * factor(at.back()));
    });
  }
  return cast_to(b, concat(b, columns, rank + 1), b.type(matrix));
}

}  // namespace sunward::ops
