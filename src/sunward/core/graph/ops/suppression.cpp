// Non-maximum suppression, as a loop. Each turn keeps the best box that is left in every class, and
// strikes out those that overlap it, a vector at a time.

#include <array>

#include "sunward/core/graph/ops/control.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/indexing.h"
#include "sunward/core/graph/ops/reductions.h"
#include "sunward/core/graph/ops/selection.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::ops {
namespace {

using Box = std::array<Expr, 4>;

Expr area_of(const Box& box) { return (box[2] - box[0]) * (box[3] - box[1]); }

Expr overlap_of(const Box& a, const Box& b) {
  // Unlike Op::max, this is one instruction. Frameworks make no promise for a NaN either.
  const auto larger = [](const Expr& x, const Expr& y) {
    return select(apply(Op::less, x, y), y, x);
  };
  const auto side = [&](size_t low) {
    const Expr& end = a[low + 2];
    const Expr length =
        select(apply(Op::less, b[low + 2], end), b[low + 2], end) - larger(a[low], b[low]);
    return larger(like(length, 0), length);
  };
  const Expr shared = side(0) * side(1);
  return shared / (area_of(a) + area_of(b) - shared);
}

class Suppressor {
 public:
  Suppressor(Builder& b, TensorId boxes, TensorId scores, const Suppression& limits)
      : b_(b),
        boxes_(boxes),
        limits_(limits),
        shape_(b.shape(scores)),
        sorted_(top_k(b, scores, 2, shape_[2], true)) {
    for (int64_t k = 0; k < 4; ++k) {
      corners_[k] = b.map(
          shape_, [&](const Indices& at) { return corner(at[0], b.at(sorted_.positions, at), k); });
    }
  }

  /// i64[turns, images, classes]: the box that each turn keeps, or -1.
  TensorId kept_by_turn() {
    const TensorId ranks = b_.map(shape_, [&](const Indices& at) {
      const Expr rank = number(DType::i32, at[2]);
      if (!limits_.least_score) return rank;
      return select(apply(Op::less, *limits_.least_score, b_.at(sorted_.values, at)), rank, gone());
    });
    const TensorId best = best_of(ranks);
    const auto body = [&](const Index& turn, const Tensors& left) {
      const TensorId kept = box_of_rank(left[1]);
      const TensorId others = without_overlaps(left[0], left[1], kept);
      const TensorId next = best_of(others);
      return Turn{{others, next}, {kept}, goes_on(next, turn + 1)};
    };
    return loop(b_, {ranks, best}, shape_[2], goes_on(best, 0), body).collected[0];
  }

 private:
  /// The rank of a box that is kept or struck out.
  static Expr gone() { return constant(DType::i32, Scalar{.integer = INT32_MAX}); }

  Expr corner(const Index& image, const Expr& box, const Index& k) const {
    return element_at(b_, boxes_, {index_value(image), box, index_value(k)});
  }

  TensorId best_of(TensorId ranks) { return reduce_over(b_, ranks, Reducer::min, {{2}, false}); }

  TensorId goes_on(TensorId best, const Index& turns) {
    const Expr least = b_.at(reduce_over(b_, best, Reducer::min, {{0, 1}, false}), {});
    const Expr has_more = apply(Op::less, least, gone());
    if (!limits_.most_boxes) return full(b_, {}, has_more);
    const Expr has_room = apply(Op::less, index_value(turns), *limits_.most_boxes);
    return full(b_, {}, apply(Op::bit_and, has_more, has_room));
  }

  TensorId box_of_rank(TensorId best) {
    return b_.map(b_.shape(best), [&](const Indices& at) {
      const Expr is_left = apply(Op::less, b_.at(best, at), gone());
      const Expr rank = select(is_left, cast(b_.at(best, at), DType::i64), index_value(0));
      const Expr box =
          element_at(b_, sorted_.positions, {index_value(at[0]), index_value(at[1]), rank});
      return select(is_left, box, index_value(-1));
    });
  }

  TensorId without_overlaps(TensorId ranks, TensorId best, TensorId kept) {
    const TensorId own = b_.map({shape_[0], shape_[1], 4}, [&](const Indices& at) {
      return corner(at[0], apply(Op::max, b_.at(kept, part(at, 0, 2)), index_value(0)), at[2]);
    });
    return b_.map(shape_, [&](const Indices& at) {
      Box winner;
      Box other;
      for (int64_t k = 0; k < 4; ++k) {
        winner[k] = b_.at(own, replaced(at, 2, k));
        other[k] = b_.at(corners_[k], at);
      }
      const Expr rank = b_.at(ranks, at);
      const Expr later = select(apply(Op::equal, rank, b_.at(best, part(at, 0, 2))), gone(), rank);
      return select(apply(Op::less, limits_.most_overlap, overlap_of(winner, other)), gone(),
                    later);
    });
  }

  Builder& b_;
  TensorId boxes_;
  const Suppression& limits_;
  Shape shape_;
  TopK sorted_;
  std::array<TensorId, 4> corners_{};  ///< Of the sorted boxes.
};

}  // namespace

TensorId suppress_overlaps(Builder& b, TensorId boxes, TensorId scores, const Suppression& limits) {
  const Shape shape = expect_rank(b, "suppression", scores, 3);
  expect_shape(b, "suppression", "boxes", b.shape(boxes), {shape[0], shape[2], 4});
  if (largest(product(shape)) == 0) return full(b, {0, 3}, index_value(0));
  const TensorId kept =
      transpose(b, Suppressor(b, boxes, scores, limits).kept_by_turn(), {1, 2, 0});
  const TensorId places = nonzero(
      b, unary(b, kept, [](const Expr& box) { return apply(Op::less_equal, like(box, 0), box); }));
  const TensorId chosen = unsqueeze(b, gather_nd(b, kept, places, 0), {1});
  return concat(b, {slice(b, places, {{1, 0, 2}}), chosen}, 1);
}

}  // namespace sunward::ops
