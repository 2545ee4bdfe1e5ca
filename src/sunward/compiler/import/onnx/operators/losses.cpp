#include "sunward/compiler/import/onnx/operators.h"
#include "sunward/core/graph/ops/indexing.h"
#include "sunward/core/graph/ops/normalization.h"
#include "sunward/core/graph/ops/reductions.h"

namespace sunward::onnx {
namespace {

enum class Summary : uint8_t { mean, sum, none };

/// The loss for `scores`, which are the logarithms of probabilities along dimension 1.
TensorId likelihood_loss(Call& call, TensorId scores) {
  Builder& b = call.builder();
  const Shape from = ops::expect_min_rank(b, "the loss", scores, 2);
  const Shape shape = ops::joined({from[0]}, ops::part(from, 2));
  ops::expect_shape(b, "the loss", "targets", call.shape(1), shape);
  const std::optional<int64_t> ignored = call.find<int64_t>("ignore_index");
  const TensorId wide = ops::widened(b, scores);
  const Expr zero = constant(b.type(wide), 0.0);
  const auto is_ignored = [&](const Expr& given) {
    return ignored ? apply(Op::equal, cast(given, DType::i64), index_value(*ignored))
                   : constant(DType::boolean, 0.0);
  };
  const TensorId targets = ops::unary(b, call.input(1), [&](const Expr& given) {
    return select(is_ignored(given), index_value(0), cast(given, DType::i64));
  });
  call.require().between(targets, 0, from[1], "a target");
  const auto weighted = [&](const std::function<Expr(const Indices&, const Expr&)>& term) {
    return b.map(shape, [&](const Indices& at) {
      const Expr skip = is_ignored(b.at(call.input(1), at));
      const Expr target = b.at(targets, at);
      const Expr weight =
          call.has_input(2) ? ops::element_at(b, call.input(2), {target}) : ops::like(zero, 1);
      return select(skip, zero, term(at, target) * cast(weight, zero.type()));
    });
  };
  TensorId loss = weighted([&](const Indices& at, const Expr& target) {
    return -indirect_load(wide, zero.type(), ops::joined({at[0], 0}, ops::part(at, 1)), {1},
                          {target});
  });
  const auto total = [&](TensorId x) {
    return ops::reduce_over(b, x, Reducer::sum, {ops::dims_between(0, shape.size()), false});
  };
  const auto summary = call.choose<Summary>(
      "reduction", {{"mean", Summary::mean}, {"sum", Summary::sum}, {"none", Summary::none}});
  if (summary != Summary::none) loss = total(loss);
  if (summary == Summary::mean) {
    const TensorId weights =
        weighted([&](const Indices&, const Expr&) { return ops::like(zero, 1); });
    loss = ops::binary(b, loss, total(weights), Op::div);
  }
  return ops::cast_to(b, loss, call.type(0));
}

std::vector<TensorId> cross_entropy_loss(Call& call) {
  Builder& b = call.builder();
  ops::expect_min_rank(b, "the loss", call.input(0), 2);
  const TensorId scores = ops::log_softmax(b, ops::widened(b, call.input(0)), {1});
  return {likelihood_loss(call, scores), ops::cast_to(b, scores, call.type(0))};
}

}  // namespace

OperatorTable loss_operators() {
  return {
      {"NegativeLogLikelihoodLoss",
       [](Call& call) { return likelihood_loss(call, call.input(0)); }},
      {"SoftmaxCrossEntropyLoss", cross_entropy_loss},
  };
}

}  // namespace sunward::onnx
