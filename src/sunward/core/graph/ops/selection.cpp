#include "sunward/core/graph/ops/selection.h"

#include "sunward/core/graph/ops/control.h"
#include "sunward/core/graph/ops/counts.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/indexing.h"
#include "sunward/core/graph/ops/reductions.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::ops {
namespace {

TensorId positions_to(Builder& b, const Size& count) {
  return b.map({count}, [](const Indices& at) { return index_value(at[0]); });
}

TensorId zero_integers(Builder& b, const Size& count) { return full(b, {count}, index_value(0)); }

/// x[positions], for a vector of them that are not negative.
TensorId taken(Builder& b, TensorId x, TensorId positions, size_t dim = 0) {
  return gather(b, x, positions, dim, Negative::is_an_error);
}

TensorId scattered_to(Builder& b, TensorId base, TensorId places, TensorId values,
                      std::optional<Reducer> combine = std::nullopt) {
  return scatter(b, base, values, combine, [&](const Indices& at) {
    return std::vector{cast(b.at(places, at), DType::i64)};
  });
}

Expr total_of(Builder& b, TensorId vector, Reducer reducer) {
  return b.at(reduce_over(b, vector, reducer, {{0}, false}), {});
}

void require_not_negative(Builder& b, TensorId x, const std::string& what) {
  b.require(unary(b, x, [](const Expr& e) { return apply(Op::less_equal, like(e, 0), e); }),
            what + " is negative");
}

TensorId sorting_order(Builder& b, TensorId vector) {
  return top_k(b, vector, 0, b.shape(vector)[0], false).positions;
}

/// The order of a matrix's rows, by one stable sort for each column from the last.
TensorId order_of_rows(Builder& b, TensorId rows) {
  const Shape shape = b.shape(rows);
  const TensorId columns = flip(b, transpose(b, rows, {1, 0}), 0);
  if (shape[1] == 1) return sorting_order(b, unstack(b, columns, 0));
  const auto by_column = [&](const Index& turn, const Tensors& order) {
    const TensorId keys = taken(b, row_of_turn(b, columns, turn), order[0]);
    return Turn{{taken(b, order[0], sorting_order(b, keys))}};
  };
  return loop(b, {positions_to(b, shape[0])}, shape[1], std::nullopt, by_column).carried[0];
}

/// i64[rows]: 1 where a row differs from the one before, and for the first.
TensorId starts_of_runs(Builder& b, TensorId rows) {
  const Shape shape = b.shape(rows);
  const TensorId changes =
      b.reduce(Reducer::max, {shape[0]}, {shape[1]}, [&](const Indices& at, const Indices& over) {
        const Expr before = b.at(rows, {max(at[0] - 1, 0), over[0]});
        const Expr is_same = apply(Op::equal, b.at(rows, {at[0], over[0]}), before);
        return Builder::Term{cast(apply(Op::bit_not, is_same), DType::i32)};
      });
  return b.map({shape[0]}, [&](const Indices& at) {
    const Expr has_changed = apply(Op::less, constant(DType::i32, 0.0), b.at(changes, at));
    return cast(apply(Op::bit_or, test(Predicate::below(at[0], 1)), has_changed), DType::i64);
  });
}

Unique in_order_of_first_places(Builder& b, const Unique& sorted, size_t dim) {
  const Size count = b.shape(sorted.counts)[0];
  const TensorId order = sorting_order(b, sorted.first_places);
  const TensorId ranks = scattered_to(b, zero_integers(b, count), order, positions_to(b, count));
  return {taken(b, sorted.values, order, dim), taken(b, sorted.first_places, order),
          taken(b, ranks, sorted.inverse), taken(b, sorted.counts, order)};
}

}  // namespace

TensorId nonzero_offsets(Builder& b, TensorId x) {
  const Size size = product(b.shape(x));
  if (largest(size) == 0) return zero_integers(b, 0);
  if (const std::optional<Array> data = b.graph().tensor(x).data) {
    Dims offsets;
    for (int64_t i = 0; i < data->size(); ++i) {
      if (data->real_at(i) != 0) offsets.push_back(i);
    }
    return b.constant(Array::of_integers(DType::i64, {std::ssize(offsets)}, offsets));
  }
  const auto build = [&] {
    // Vectors of i32 take half the time, and nearly always suffice.
    const DType type = largest(size) <= INT32_MAX ? DType::i32 : DType::i64;
    const TensorId flags = cast_to(b, cast_to(b, reshape(b, x, {size}), DType::boolean), type);
    const TensorId ends = cumulative(b, flags, Reducer::sum, 0);
    const Expr last = b.graph().at(ends, {size - 1}, Predicate::at_least(size, 1));
    const Size count = measure(b, last, 0, largest(size));
    // The zeros all go to one spare place at the end, so that the scatter needs no branch.
    const TensorId places = b.map({size}, [&](const Indices& at) {
      const Expr end = b.at(ends, at);
      return select(cast(b.at(flags, at), DType::boolean), end - like(end, 1), number(type, count));
    });
    const TensorId all =
        scattered_to(b, zero_integers(b, count + 1), places, positions_to(b, size));
    return Size(slice(b, all, {{0, 0, count}}));
  };
  return static_cast<TensorId>(b.remembered(fmt::format("nonzero of {}", x), build).value());
}

TensorId nonzero(Builder& b, TensorId x) {
  const Shape shape = b.shape(x);
  const TensorId offsets = nonzero_offsets(b, x);
  if (shape.empty()) return full(b, {b.shape(offsets)[0], 0}, index_value(0));
  Tensors columns;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    const Size stride = product(part(shape, dim + 1));
    columns.push_back(unary(b, offsets, [&](Expr index) {
      if (stride != 1) index = index / index_value(stride);
      return dim == 0 ? index : apply(Op::rem, index, index_value(shape[dim]));
    }));
  }
  return transpose(b, stack(b, columns), {1, 0});
}

Unique unique(Builder& b, TensorId x, size_t dim, UniqueOrder order) {
  const Shape shape = expect_min_rank(b, "unique", x, dim + 1);
  const Size& size = shape[dim];
  DimList first = dims_between(0, shape.size());
  std::rotate(first.begin(), first.begin() + dim, first.begin() + dim + 1);
  const TensorId rows =
      reshape(b, transpose(b, x, first), {size, product(replaced(shape, dim, 1))});
  const TensorId places =
      order == UniqueOrder::consecutive ? positions_to(b, size) : order_of_rows(b, rows);
  const TensorId is_start = starts_of_runs(b, taken(b, rows, places));
  const TensorId starts = nonzero_offsets(b, is_start);
  const Size count = b.shape(starts)[0];
  const TensorId groups = unary(b, cumulative(b, is_start, Reducer::sum, 0),
                                [](const Expr& number) { return number - like(number, 1); });
  const TensorId counts = b.map({count}, [&](const Indices& at) {
    const Predicate has_next = Predicate::below(at[0] + 1, count);
    return guarded(has_next, b.at(starts, {at[0] + 1}), index_value(size)) - b.at(starts, at);
  });
  const TensorId first_places = taken(b, places, starts);
  const Unique sorted{taken(b, x, first_places, dim), first_places,
                      scattered_to(b, zero_integers(b, size), places, groups), counts};
  return order == UniqueOrder::first_seen ? in_order_of_first_places(b, sorted, dim) : sorted;
}

TensorId bincount(Builder& b, TensorId x, std::optional<TensorId> weights, const Size& fewest) {
  const Shape shape = expect_rank(b, "bincount", x, 1);
  const TensorId values = cast_to(b, x, DType::i64);
  require_not_negative(b, values, "a value of bincount");
  const Expr largest_value =
      apply(Op::max, total_of(b, values, Reducer::max), index_value(fewest - 1));
  const Size bins = measure(b, largest_value + index_value(1));
  const TensorId terms = weights ? with_shape(b, *weights, shape) : full(b, shape, index_value(1));
  return scattered_to(b, full(b, {bins}, constant(b.type(terms), 0.0)), values, terms,
                      Reducer::sum);
}

TensorId repeated_positions(Builder& b, TensorId repeats, const std::optional<Size>& total) {
  const Shape shape = expect_rank(b, "repeating", repeats, 1);
  const TensorId times = cast_to(b, repeats, DType::i64);
  require_not_negative(b, times, "a number of repeats");
  const Expr sum = total_of(b, times, Reducer::sum);
  if (total) {
    b.require(full(b, {}, apply(Op::equal, sum, index_value(*total))),
              "the repeats do not add up to the size that is given for them");
  }
  const Size count = total ? *total : measure(b, sum);
  // An element's position is the number of runs that end at or before it.
  const TensorId ends =
      scattered_to(b, zero_integers(b, count + 1), cumulative(b, times, Reducer::sum, 0),
                   full(b, shape, index_value(1)), Reducer::sum);
  return cumulative(b, slice(b, ends, {{0, 0, count}}), Reducer::sum, 0);
}

}  // namespace sunward::ops
