#include "sunward/core/graph/ops/search.h"

#include <bit>

#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/shapes.h"

namespace sunward::ops {

// A binary search, which finds one bit of the place in each node.
TensorId search_sorted(Builder& b, TensorId sorted, TensorId values, Side side) {
  const Shape from = expect_min_rank(b, "searching", sorted, 1);
  const size_t last = from.size() - 1;
  const Expr length = index_value(from[last]);
  TensorId places = full(b, b.shape(values), index_value(0));
  for (auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(largest(from[last]))); step > 0;
       step /= 2) {
    places = b.map(b.shape(values), [&](const Indices& at) {
      const Expr next = b.at(places, at) + index_value(step);
      const Expr probe = indirect_load(sorted, b.type(sorted), joined(part(at, 0, last), {0}),
                                       {last}, {apply(Op::min, next, length) - index_value(1)},
                                       Predicate::at_least(from[last], 1));
      const Expr value = b.at(values, at);
      const Expr precedes = apply(side == Side::left ? Op::less : Op::less_equal, probe, value);
      const Expr stays = select(apply(Op::equal, value, value), apply(Op::bit_not, precedes),
                                constant(DType::boolean, 0.0));
      return select(apply(Op::bit_or, stays, apply(Op::less, length, next)), b.at(places, at),
                    next);
    });
  }
  return places;
}

}  // namespace sunward::ops
