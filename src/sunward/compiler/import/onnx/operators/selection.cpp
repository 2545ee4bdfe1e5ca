#include "sunward/core/graph/ops/selection.h"

#include "sunward/compiler/import/onnx/operators.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/indexing.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::onnx {
namespace {

TensorId nonzero(Call& call) {
  Builder& b = call.builder();
  // As in NumPy and ONNX Runtime, a scalar counts as a vector of one.
  const TensorId x = call.folded_input(0);
  return ops::transpose(b, ops::nonzero(b, call.rank(0) == 0 ? ops::reshape(b, x, {1}) : x),
                        {1, 0});
}

/// The first input and the dimension to work along. Without an axis, that is the flat tensor.
std::pair<TensorId, size_t> along_axis_or_flat(Call& call) {
  if (call.has("axis")) return {call.input(0), call.get_axis(0, call.rank(0))};
  return {ops::reshape(call.builder(), call.input(0), {product(call.shape(0))}), 0};
}

TensorId compress(Call& call) {
  Builder& b = call.builder();
  const auto [x, dim] = along_axis_or_flat(call);
  const Size length = ops::expect_rank(b, "Compress", call.input(1), 1)[0];
  const TensorId condition =
      ops::slice(b, call.folded_input(1), {{0, 0, min(length, b.shape(x)[dim])}});
  return ops::gather(b, x, ops::nonzero_offsets(b, condition), dim, ops::Negative::is_an_error);
}

std::vector<TensorId> unique(Call& call) {
  const auto [x, dim] = along_axis_or_flat(call);
  const auto order =
      call.get_flag("sorted", true) ? ops::UniqueOrder::sorted : ops::UniqueOrder::first_seen;
  const ops::Unique found = ops::unique(call.builder(), x, dim, order);
  return {found.values, found.first_places, found.inverse, found.counts};
}

/// A low corner and a high one, from two opposite corners or from a centre and a size.
TensorId ordered_corners(Call& call) {
  Builder& b = call.builder();
  const Shape shape = ops::expect_rank(b, "NonMaxSuppression", call.input(0), 3);
  ops::expect_shape(b, "NonMaxSuppression", "boxes", shape, ops::replaced(shape, 2, 4));
  const bool has_centres = call.get_flag("center_point_box");
  return b.map(shape, [&](const Indices& at) {
    const Expr first = b.at(call.input(0), ops::replaced(at, 2, at[2] % 2));
    const Expr second = b.at(call.input(0), ops::replaced(at, 2, (at[2] % 2) + 2));
    const Expr is_low = test(Predicate::below(at[2], 2));
    const Expr half = second / ops::like(second, 2);
    return has_centres
               ? select(is_low, first - half, first + half)
               : select(is_low, apply(Op::min, first, second), apply(Op::max, first, second));
  });
}

TensorId non_max_suppression(Call& call) {
  ops::Suppression limits{call.has_input(3) ? call.scalar(3) : constant(call.type(0), 0.0)};
  if (call.has_input(4)) limits.least_score = call.scalar(4);
  limits.most_boxes = call.has_input(2) ? call.scalar(2) : index_value(0);
  return ops::suppress_overlaps(call.builder(), ordered_corners(call), call.input(1), limits);
}

}  // namespace

OperatorTable selection_operators() {
  return {
      {"Compress", compress},
      {"NonMaxSuppression", non_max_suppression},
      {"NonZero", nonzero},
      {"Unique", unique},
  };
}

}  // namespace sunward::onnx
