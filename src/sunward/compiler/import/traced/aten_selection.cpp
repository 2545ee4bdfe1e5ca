// The operators whose results have as many elements as the data says, and checks of such sizes.

#include <cmath>

#include "sunward/compiler/import/traced/counted.h"
#include "sunward/compiler/import/traced/operators.h"
#include "sunward/core/graph/ops/control.h"
#include "sunward/core/graph/ops/counts.h"
#include "sunward/core/graph/ops/reductions.h"
#include "sunward/core/graph/ops/selection.h"

namespace sunward::traced {
namespace {

TensorId as_vector(Builder& b, TensorId x) { return ops::reshape(b, x, {product(b.shape(x))}); }

TensorId rows_at(Builder& b, TensorId x, TensorId positions) {
  return ops::gather(b, x, positions, 0, ops::Negative::is_an_error);
}

TensorId masked_select(Call& call) {
  Builder& b = call.builder();
  const Shape shape = ops::broadcast_shapes(b, call.shape_of(0), call.shape_of("mask"));
  const TensorId offsets = ops::nonzero_offsets(b, ops::expand(b, call.tensor("mask"), shape));
  return rows_at(b, as_vector(b, ops::expand(b, call.tensor(0), shape)), offsets);
}

TensorId masked_scatter(Call& call) {
  Builder& b = call.builder();
  const TensorId offsets =
      ops::nonzero_offsets(b, ops::expand(b, call.tensor("mask"), call.shape()));
  const Size count = b.shape(offsets)[0];
  const TensorId source = as_vector(b, call.tensor("source"));
  require_at_most(call, count, b.shape(source)[0],
                  "masked_scatter has fewer elements in its source than its mask selects");
  const TensorId x = as_vector(b, ops::expand(b, call.tensor(0), call.shape()));
  const TensorId values = guarded_slice(b, source, {0, 0, count});
  return ops::reshape(b, ops::scatter_subscripts(b, x, {offsets}, values, {}), call.shape());
}

/// The values, and the inverse and the counts if they are asked for. PyTorch always sorts.
Operator distinct(ops::UniqueOrder order) {
  return [order](Call& call) -> Results {
    Builder& b = call.builder();
    const bool is_flat = !call.has("dim");
    const TensorId x = is_flat ? as_vector(b, call.tensor(0)) : call.tensor(0);
    const ops::Unique found = ops::unique(b, x, is_flat ? 0 : call.dim("dim"), order);
    const bool has_shape = is_flat && call.flag("return_inverse");
    return {found.values,
            has_shape ? ops::reshape(b, found.inverse, call.shape_of(0)) : found.inverse,
            found.counts};
  };
}

TensorId count_bins(Call& call) {
  const auto weights =
      call.has("weights") ? std::optional(call.operand("weights", call.type())) : std::nullopt;
  return ops::bincount(call.builder(), call.tensor(0), weights, call.size("minlength"));
}

TensorId repeat_positions(Call& call) {
  const auto total =
      call.has("output_size") ? std::optional(call.size("output_size")) : std::nullopt;
  return ops::repeated_positions(call.builder(), call.tensor(0), total);
}

/// torchvision compares an overlap with a double. The float at or below that decides the same.
Expr most_overlap(const Call& call) {
  const double threshold = call.real("iou_threshold");
  const DType type = call.builder().type(call.tensor(0));
  if (type != DType::f32) return constant(type, threshold);
  const auto nearest = static_cast<float>(threshold);
  return constant(type, double{nearest > threshold ? std::nextafter(nearest, -INFINITY) : nearest});
}

/// The places of the boxes that are kept, the best first.
TensorId kept_boxes(Call& call, TensorId boxes, TensorId scores) {
  Builder& b = call.builder();
  const TensorId rows = ops::suppress_overlaps(
      b, ops::unsqueeze(b, boxes, {0}), ops::unsqueeze(b, scores, {0, 1}), {most_overlap(call)});
  return ops::unstack(b, ops::transpose(b, rows, {1, 0}), 2);
}

/// Moves the boxes of each class away from the others', with torchvision's own rounding.
TensorId kept_when_moved_apart(Call& call, int64_t most_boxes) {
  Builder& b = call.builder();
  const ops::Stride all{0, 0, min(call.shape_of(0)[0], most_boxes)};
  const TensorId boxes = guarded_slice(b, call.tensor(0), all);
  const TensorId classes = guarded_slice(b, call.tensor("idxs"), all);
  const Expr edge = b.at(ops::reduce_over(b, boxes, Reducer::max, {{0, 1}, false}), {});
  const TensorId offsets = ops::unary(b, classes, [&](const Expr& own) {
    return cast(own, edge.type()) * (edge + ops::like(edge, 1));
  });
  const TensorId moved = ops::binary(b, boxes, ops::unsqueeze(b, offsets, {1}), Op::add);
  return kept_boxes(call, moved, guarded_slice(b, call.tensor("scores"), all));
}

TensorId kept_class_by_class(Call& call) {
  Builder& b = call.builder();
  const TensorId scores = call.tensor("scores");
  const TensorId classes = ops::unique(b, call.tensor("idxs"), 0, ops::UniqueOrder::sorted).values;
  const auto keep_of_class = [&](const Index& turn, const ops::Tensors& is_kept) {
    const TensorId own = ops::row_of_turn(b, classes, turn);
    const TensorId members =
        ops::nonzero_offsets(b, ops::binary(b, call.tensor("idxs"), own, Op::equal));
    const TensorId kept =
        kept_boxes(call, rows_at(b, call.tensor(0), members), rows_at(b, scores, members));
    const TensorId yes = ops::full(b, {}, constant(DType::boolean, 1.0));
    return ops::Turn{
        {ops::scatter_subscripts(b, is_kept[0], {rows_at(b, members, kept)}, yes, {})}};
  };
  const TensorId none = ops::full(b, b.shape(scores), constant(DType::boolean, 0.0));
  const TensorId kept = ops::nonzero_offsets(
      b, ops::loop(b, {none}, b.shape(classes)[0], std::nullopt, keep_of_class).carried[0]);
  const ops::TopK order = ops::top_k(b, rows_at(b, scores, kept), 0, b.shape(kept)[0], true);
  return rows_at(b, kept, order.positions);
}

/// torchvision's two methods can keep different boxes, so this chooses as it does on a CPU.
Results batched_suppression(Call& call) {
  constexpr int64_t kMostMovedBoxes = 1000;
  Builder& b = call.builder();
  const Size count = ops::expect_rank(b, "batched_nms", call.tensor(0), 2)[0];
  for (const char* name : {"scores", "idxs"})
    ops::expect_shape(b, "batched_nms", name, call.shape_of(name), {count});
  const auto moved = [&] { return ops::Tensors{kept_when_moved_apart(call, kMostMovedBoxes)}; };
  const auto by_class = [&] { return ops::Tensors{kept_class_by_class(call)}; };
  const Predicate are_few = Predicate::at_least(kMostMovedBoxes, count);
  if (are_few.always()) return moved();
  if (are_few.never()) return by_class();
  return ops::branch(b, ops::full(b, {}, test(are_few)), moved, by_class);
}

Results size_assertion(Call& call) {
  require_at_most(call, 1, call.size(0), call.text("assert_msg"));
  return {};
}

Operator range_assertion(int64_t least) {
  return [least](Call& call) -> Results {
    const Size low = call.has("min") ? call.size("min") : least;
    const Size high = call.has("max") ? min(call.size("max"), kMaxElements) : kMaxElements;
    call.require().between(call.operand(0, DType::i64), low, high + 1, "a size");
    return {};
  };
}

}  // namespace

OperatorRows aten_selection_operators() {
  return {
      {"nonzero.default", [](Call& call) { return ops::nonzero(call.builder(), call.tensor(0)); }},
      {"masked_select.default", masked_select},
      {"masked_scatter.default", masked_scatter},
      {"_unique2.default unique_dim.default", distinct(ops::UniqueOrder::sorted)},
      {"unique_consecutive.default", distinct(ops::UniqueOrder::consecutive)},
      {"bincount.default", count_bins},
      {"repeat_interleave.Tensor", repeat_positions},
      {"torchvision.nms.default",
       [](Call& call) { return kept_boxes(call, call.tensor(0), call.tensor("scores")); }},
      {"sunward.batched_nms.default", batched_suppression},
      {"_assert_scalar.default", size_assertion},
      {"sym_constrain_range.default", range_assertion(-kMaxElements)},
      {"sym_constrain_range_for_size.default", range_assertion(0)},
  };
}

}  // namespace sunward::traced
