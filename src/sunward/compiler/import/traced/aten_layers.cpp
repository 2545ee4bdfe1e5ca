#include <cmath>

#include "sunward/compiler/import/traced/operators.h"
#include "sunward/core/graph/ops/attention.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/linear.h"
#include "sunward/core/graph/ops/normalization.h"
#include "sunward/core/graph/ops/recurrent.h"
#include "sunward/core/graph/ops/reductions.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::traced {
namespace {

TensorId matmul(Call& call) { return ops::matmul(call.builder(), call.tensor(0), call.tensor(1)); }

TensorId linear(Call& call) {
  Builder& b = call.builder();
  const Shape weight = call.shape_of("weight");
  const TensorId matrix =
      weight.size() == 1 ? ops::unsqueeze(b, call.tensor("weight"), {0}) : call.tensor("weight");
  const TensorId result =
      ops::gemm(b, call.tensor(0), matrix, call.optional_tensor("bias"), {.transpose_right = true});
  return ops::reshape(b, result, call.shape());
}

TensorId addmm(Call& call) {
  return ops::gemm(call.builder(), call.tensor(1), call.tensor(2), call.tensor(0),
                   {.alpha = call.real("alpha"), .beta = call.real("beta")});
}

TensorId einsum(Call& call) {
  return ops::einsum(call.builder(), call.text("equation"), call.tensors("tensors"));
}

ops::Affine affine_of(const Call& call) {
  return {call.optional_tensor("weight"), call.optional_tensor("bias")};
}

ops::DimList normalized_dims(const Call& call) {
  return ops::dims_between(call.rank_of(0) - call.sizes("normalized_shape").size(),
                           call.rank_of(0));
}

Results layer_norm(Call& call) {
  const ops::Normalized norm = ops::layer_norm(
      call.builder(), call.tensor(0), normalized_dims(call), affine_of(call), call.real("eps"));
  return {norm.result, norm.mean, norm.inverse_deviation};
}

TensorId rms_norm(Call& call) {
  const double resolution = std::ldexp(1.0, call.type() == DType::f64 ? -52 : -23);
  return ops::rms_norm(call.builder(), call.tensor(0), normalized_dims(call), affine_of(call),
                       call.has("eps") ? call.real("eps") : resolution);
}

TensorId group_norm(Call& call) {
  return ops::group_norm(call.builder(), call.tensor(0), call.integer("group"), affine_of(call),
                         call.real("eps"));
}

/// running + momentum * (statistic * factor - running)
TensorId moved_towards(Call& call, TensorId running, TensorId statistic, const Expr& factor) {
  Builder& b = call.builder();
  const double momentum = call.real("momentum");
  return ops::binary(b, running, ops::reshape(b, statistic, b.shape(running)),
                     [&](const Expr& old, const Expr& now) {
                       const Expr fresh = cast(now * cast(factor, now.type()), old.type());
                       return ops::scaled(old, 1 - momentum) + ops::scaled(fresh, momentum);
                     });
}

/// The result, two statistics that only a backward pass needs, and the new running ones.
Results batch_norm(Call& call) {
  Builder& b = call.builder();
  const std::optional<TensorId> mean = call.optional_tensor("running_mean");
  const std::optional<TensorId> variance = call.optional_tensor("running_var");
  if (!call.flag("training")) {
    const TensorId result = ops::batch_norm(b, call.tensor(0), mean.value(), variance.value(),
                                            affine_of(call), call.real("eps"));
    return {result, *mean, *variance, *mean, *variance};
  }
  const ops::Normalized norm =
      ops::training_batch_norm(b, call.tensor(0), affine_of(call), call.real("eps"));
  const Shape channels{call.shape()[1]};
  Results results{norm.result, ops::reshape(b, norm.mean, channels),
                  ops::reshape(b, norm.inverse_deviation, channels)};
  if (!mean) return results;
  const Size count = product(ops::replaced(call.shape(), 1, 1));
  const Expr unbiased = ops::number(DType::f64, count) / ops::number(DType::f64, count - 1);
  results.push_back(moved_towards(call, *mean, norm.mean, constant(DType::f64, 1.0)));
  results.push_back(moved_towards(call, variance.value(), norm.variance, unbiased));
  return results;
}

/// As [batch, heads, length, width], from any number of leading dimensions.
TensorId with_heads(Builder& b, TensorId x, const Shape& leading, bool keep_heads) {
  Shape shape = b.shape(x);
  const Shape matrix = ops::part(ops::joined({1, 1}, shape), shape.size());
  Shape outer = leading;
  if (keep_heads) outer.back() = shape.size() > 2 ? shape[shape.size() - 3] : 1;
  const Size heads = outer.back();
  const Shape flat{product(ops::part(outer, 0, outer.size() - 1)), heads, matrix[0], matrix[1]};
  return ops::reshape(b, ops::expand(b, x, ops::joined(outer, matrix)), flat);
}

/// A constant mask that is causal says which pairs are live, and then need not be read.
std::optional<int64_t> offset_of_causal_mask(const Call& call) {
  const auto mask = call.has("attn_mask") ? call.known_values("attn_mask") : std::nullopt;
  if (!mask || mask->dims().size() < 2) return std::nullopt;
  const bool is_whole = call.shape_of(0).end()[-2] == mask->dims().end()[-2] &&
                        call.shape_of(1).end()[-2] == mask->dims().back();
  return is_whole ? ops::causal_offset(*mask) : std::nullopt;
}

/// The CPU's own kernel also gives the logarithm of each softmax's sum.
Results attention(Call& call) {
  Builder& b = call.builder();
  const Shape leading = ops::joined({1}, ops::part(call.shape(), 0, call.shape().size() - 2));
  ops::AttentionOptions options{.hides_by_scores = true};
  if (call.has("scale")) options.scale = call.real("scale");
  if (call.flag("is_causal")) options.reach_after = 0;
  if (const double ratio = call.real("dropout_p"); ratio > 0 && !call.require().only_counted())
    options.change_weights = [&, ratio](TensorId x) { return dropout_of(call, x, ratio).result; };
  if (const auto offset = offset_of_causal_mask(call)) {
    options.reach_after = 0;
    options.first_query = *offset;
  } else if (call.has("attn_mask")) {
    options.mask = with_heads(b, call.tensor("attn_mask"), leading, true);
  }
  const TensorId query = with_heads(b, call.tensor(0), leading, false);
  const TensorId key = with_heads(b, call.tensor(1), leading, true);
  const TensorId value = with_heads(b, call.tensor(2), leading, true);
  const ops::Attention stages = ops::attention(b, query, key, value, options);
  const TensorId result = ops::reshape(b, stages.result, call.shape());
  if (!call.wants(1)) return result;
  return {result, ops::log_sum_exp(b, stages.masked, {{3}, false})};
}

/// The weights of one direction of one layer, which `parameters` lists one after another.
ops::RecurrentLayer recurrent_layer(const Call& call, ops::Cell cell, size_t number, size_t count) {
  const std::vector<TensorId> parameters = call.tensors("params");
  const size_t each = parameters.size() / count;
  const std::span own = std::span(parameters).subspan(number * each, each);
  ops::RecurrentLayer layer{.cell = cell, .input_weight = own[0], .hidden_weight = own[1]};
  if (call.flag("has_biases"))
    std::tie(layer.input_bias, layer.hidden_bias) = std::pair(own[2], own[3]);
  if (each % 2 == 1) layer.projection = own.back();
  layer.reverse = call.flag("bidirectional") && number % 2 == 1;
  return layer;
}

Operator recurrent(ops::Cell cell) {
  return [cell](Call& call) {
    Builder& b = call.builder();
    const auto time_first = [&](TensorId x) {
      return call.flag("batch_first") ? ops::transpose(b, x, {1, 0, 2}) : x;
    };
    const size_t directions = call.flag("bidirectional") ? 2 : 1;
    const size_t count = directions * call.integer("num_layers");
    TensorId x = time_first(call.tensor(0));
    std::vector<std::vector<TensorId>> finals(call.tensors("hx").size());
    std::vector<TensorId> outputs;
    for (size_t number = 0; number < count; ++number) {
      if (number > 0 && outputs.empty() && call.flag("train") && call.real("dropout") > 0)
        x = dropout_of(call, x, call.real("dropout")).result;
      std::vector<TensorId> state;
      for (const TensorId all : call.tensors("hx"))
        state.push_back(ops::unstack(b, all, std::ssize(finals[0])));
      const ops::Recurrence run =
          ops::recur(b, x, state, recurrent_layer(call, cell, number, count));
      for (size_t i = 0; i < finals.size(); ++i) finals[i].push_back(run.state[i]);
      outputs.push_back(run.outputs);
      if (outputs.size() == directions) x = ops::concat(b, std::exchange(outputs, {}), 2);
    }
    Results results{time_first(x)};
    for (const std::vector<TensorId>& parts : finals) results.push_back(ops::stack(b, parts));
    return results;
  };
}

}  // namespace

OperatorRows aten_layer_operators() {
  return {
      {"matmul.default mm.default bmm.default", matmul},
      {"linear.default", linear},
      {"addmm.default", addmm},
      {"einsum.default", einsum},
      {"native_layer_norm.default", layer_norm},
      {"rms_norm.default", rms_norm},
      {"native_group_norm.default", group_norm},
      {"_native_batch_norm_legit_no_training.default _native_batch_norm_legit_functional.default "
       "_native_batch_norm_legit.no_stats",
       batch_norm},
      {"scaled_dot_product_attention.default _scaled_dot_product_flash_attention_for_cpu.default",
       attention},
      {"lstm.input", recurrent(ops::Cell::lstm)},
      {"gru.input", recurrent(ops::Cell::gru)},
      {"rnn_tanh.input", recurrent(ops::Cell::tanh)},
      {"rnn_relu.input", recurrent(ops::Cell::relu)},
  };
}

}  // namespace sunward::traced
