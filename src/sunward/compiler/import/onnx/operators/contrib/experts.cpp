#include <cmath>

#include "sunward/compiler/import/onnx/operators/contrib/contrib.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/indexing.h"
#include "sunward/core/graph/ops/normalization.h"
#include "sunward/core/graph/ops/reductions.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::onnx {
namespace {

/// Each choice of an expert by a token is a row. They are sorted by expert, so that neighbours
/// share their reads of its weights.
struct Routing {
  TensorId weights = 0;  ///< [tokens, k]
  TensorId choices = 0;  ///< [rows]: places in `weights`.
  TensorId experts = 0;  ///< [rows], a table.
};

TensorId ascending_order(Builder& b, TensorId x) {
  return ops::top_k(b, x, 0, b.shape(x)[0], /*largest=*/false).positions;
}

Routing route(Call& call, int64_t k) {
  Builder& b = call.builder();
  const Shape logits = ops::expect_rank(b, "MoE", call.input(1), 2);
  const ops::TopK top =
      ops::top_k(b, ops::softmax(b, ops::widened(b, call.input(1)), {1}), 1, k, true);
  Routing routing{top.values};
  if (call.get_flag("normalize_routing_weights"))
    routing.weights =
        ops::binary(b, top.values, ops::reduce_over(b, top.values, Reducer::sum, {{1}}), Op::div);
  const TensorId chosen = ops::reshape(b, top.positions, {logits[0] * k});
  routing.choices = ascending_order(b, chosen);
  routing.experts =
      b.declare_range(ops::cast_to(b, ops::gather(b, chosen, routing.choices, 0), DType::i32),
                      {{0, logits[1].value() - 1}});
  return routing;
}

/// Each row times its expert's matrix, the input at this place, plus the bias that follows that.
TensorId through_experts(Call& call, TensorId rows, const Routing& routing, size_t input) {
  Builder& b = call.builder();
  const Shape from = b.shape(rows);
  const Shape shape = ops::expect_rank(b, "MoE", call.input(input), 3);
  ops::expect_shape(b, "MoE", "weights", shape, {call.shape(1)[1], shape[1], from[1]});
  const TensorId weights = ops::widened(b, ops::transpose(b, call.input(input), {0, 2, 1}));
  const TensorId sums = b.reduce(
      Reducer::sum, {from[0], shape[1]}, {from[1]}, [&](const Indices& at, const Indices& over) {
        return Builder::Term{b.at(rows, {at[0], over[0]}) *
                             b.at(weights, {b.lookup(routing.experts, {at[0]}), over[0], at[1]})};
      });
  if (!call.has_input(input + 1)) return sums;
  return ops::binary(
      b, sums, ops::widened(b, ops::gather(b, call.input(input + 1), routing.experts, 0)), Op::add);
}

TensorId swiglu_of(Call& call, TensorId gate, TensorId linear) {
  const double limit = call.get_real("swiglu_limit", INFINITY);
  return ops::binary(call.builder(), gate, linear, [&](const Expr& g, const Expr& x) {
    return ops::swish(apply(Op::min, g, ops::like(g, limit)),
                      call.get_real("activation_alpha", 1)) *
           (ops::clamp(x, -limit, limit) + ops::like(x, call.get_real("activation_beta", 0)));
  });
}

TensorId hidden_rows(Call& call, TensorId rows, const Routing& routing) {
  Builder& b = call.builder();
  const TensorId first = through_experts(call, rows, routing, 2);
  const auto activation = call.choose<ops::UnaryFormula>(
      "activation_type", {{"relu", ops::relu},
                          {"gelu", ops::tanh_gelu},
                          {"silu", [](const Expr& x) { return ops::swish(x, 1); }},
                          {"identity", [](const Expr& x) { return x; }},
                          {"swiglu", nullptr}});
  const int64_t fusion = call.get_int("swiglu_fusion", 0);
  if (activation) {
    call.ignore({"activation_alpha", "activation_beta", "swiglu_limit"});
    const TensorId hidden = ops::unary(b, first, activation);
    return call.has_input(6)
               ? ops::binary(b, hidden, through_experts(call, rows, routing, 6), Op::mul)
               : hidden;
  }
  if (call.has_input(6)) return swiglu_of(call, first, through_experts(call, rows, routing, 6));
  const Size half = b.shape(first)[1] / 2;
  const int64_t step = fusion == 2 ? 1 : 2;  // The two lie one after the other, or in turns.
  const TensorId gate = ops::slice(b, first, {{1, 0, half, step}});
  return swiglu_of(call, gate, ops::slice(b, first, {{1, fusion == 2 ? half : 1, half, step}}));
}

TensorId mixture_of_experts(Call& call) {
  Builder& b = call.builder();
  for (const std::string_view name : {"use_sparse_mixer", "swiglu_limit_after_activation"}) {
    if (call.get_flag(name)) Call::refuse_attribute(name, "must be 0");
  }
  const int64_t k = call.get_int("k", 1);
  const Routing routing = route(call, k);
  const Shape shape{call.shape(1)[0], ops::expect_min_rank(b, "MoE", call.input(0), 2).back()};
  const TensorId tokens =
      ops::unary(b, routing.choices, [&](const Expr& choice) { return choice / index_value(k); });
  const TensorId rows =
      ops::gather(b, ops::reshape(b, ops::widened(b, call.input(0)), shape), tokens, 0);
  const TensorId results = through_experts(call, hidden_rows(call, rows, routing), routing, 4);
  const TensorId row_of_choice = ascending_order(b, routing.choices);
  const TensorId mixed =
      b.reduce(Reducer::sum, shape, {k}, [&](const Indices& at, const Indices& over) {
        const Expr row = b.at(row_of_choice, {(at[0] * k) + over[0]});
        return Builder::Term{b.at(routing.weights, {at[0], over[0]}) *
                             indirect_load(results, b.type(results), at, {0}, {row})};
      });
  return ops::cast_to(b, ops::reshape(b, mixed, call.shape(0)), call.type(0));
}

}  // namespace

OperatorTable contrib_expert_operators() { return {{"MoE", mixture_of_experts}}; }

}  // namespace sunward::onnx
