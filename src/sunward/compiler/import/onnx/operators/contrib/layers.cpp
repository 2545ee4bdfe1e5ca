#include <algorithm>

#include "sunward/compiler/import/onnx/operators/contrib/contrib.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/indexing.h"
#include "sunward/core/graph/ops/linear.h"
#include "sunward/core/graph/ops/normalization.h"
#include "sunward/core/graph/ops/reductions.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::onnx {
namespace {

Operator biased(const ops::UnaryFormula& formula) {
  return [formula](Call& call) {
    return ops::unary(call.builder(), plus_input(call, call.input(0), 1), formula);
  };
}

TensorId quick_gelu(Call& call) {
  const double alpha = call.get_real("alpha", 1.702F);
  return ops::unary(call.builder(), call.input(0),
                    [&](const Expr& x) { return ops::swish(x, alpha); });
}

TensorId bias_split_gelu(Call& call) {
  Builder& b = call.builder();
  const Size half = ops::expect_rank(b, "BiasSplitGelu", call.input(0), 3)[2] / 2;
  const std::vector<TensorId> parts =
      ops::split(b, plus_input(call, call.input(0), 1), 2, {half, half});
  return ops::binary(b, parts[0], parts[1],
                     [](const Expr& x, const Expr& gate) { return x * ops::gelu(gate); });
}

/// The activation that the attribute names. `parameters` are those of the operator of that name.
TensorId activated(Call& call, TensorId x, std::vector<double> parameters) {
  using E = const Expr&;
  parameters.resize(2);
  const double first = parameters[0];
  const double second = parameters[1];
  return ops::unary(
      call.builder(), x,
      call.choose<ops::UnaryFormula>(
          "activation",
          {{"", [](E e) { return e; }},
           {"Relu", ops::relu},
           {"Sigmoid", ops::sigmoid},
           {"Softplus", ops::softplus},
           {"Softsign", ops::softsign},
           {"HardSwish", ops::hard_swish},
           {"Tanh", [](E e) { return apply(Op::tanh, e); }},
           {"Elu", [=](E e) { return ops::elu(e, first); }},
           {"LeakyRelu", [=](E e) { return ops::leaky_relu(e, ops::like(e, first)); }},
           {"Clip", [=](E e) { return ops::clamp(e, first, second); }},
           {"HardSigmoid", [=](E e) { return ops::hard_sigmoid(e, first, second); }}}));
}

TensorId fused_conv(Call& call) {
  const TensorId sums = convolve(call, call.input(0), call.input(1), call.optional_input(2));
  return activated(
      call, plus_input(call, sums, 3),
      call.find<std::vector<double>>("activation_params").value_or(std::vector<double>()));
}

TensorId fused_gemm(Call& call) {
  const TensorId sums = std::get<TensorId>(operators().at("Gemm")(call).values[0]);
  return activated(call, sums,
                   {call.get_real("activation_alpha", 0), call.get_real("activation_beta", 0)});
}

/// With "transBatch" the first dimension is the matrices' own first.
TensorId oriented_operand(Call& call, size_t input, const std::string& letter) {
  ops::DimList order = ops::dims_between(0, call.rank(input));
  if (call.get_flag("transBatch" + letter) && order.size() > 2)
    std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  if (call.get_flag("trans" + letter) && order.size() > 1) std::swap(order.back(), order.end()[-2]);
  return ops::transpose(call.builder(), call.input(input), order);
}

TensorId fused_matmul(Call& call) {
  Builder& b = call.builder();
  const double alpha = call.get_real("alpha", 1);
  const TensorId left = oriented_operand(call, 0, "A");
  return ops::unary(b, ops::matmul(b, left, oriented_operand(call, 1, "B")),
                    [&](const Expr& x) { return ops::scaled(x, alpha); });
}

double small_epsilon(Call& call) { return call.get_real("epsilon", 1e-12F); }

/// The result, two statistics, and the sum that was normalised.
Operator skip_norm(bool centres) {
  return [centres](Call& call) {
    Builder& b = call.builder();
    const ops::DimList last{ops::expect_min_rank(b, "a normalisation", call.input(0), 1).size() -
                            1};
    const TensorId sum =
        plus_input(call, plus_input(call, ops::widened(b, call.input(0)), 1), centres ? 4 : 3);
    const auto narrowed = [&](TensorId x) { return ops::cast_to(b, x, call.type(0)); };
    const TensorId scale = ops::widened(b, call.input(2));
    if (!centres) {
      if (call.wants_output(1) || call.wants_output(2))
        throw InputError("its statistics are not supported");
      return std::vector{narrowed(ops::rms_norm(b, sum, last, {scale}, small_epsilon(call))), sum,
                         sum, narrowed(sum)};
    }
    const ops::Normalized norm = ops::layer_norm(b, sum, last, {scale}, small_epsilon(call));
    return std::vector{narrowed(plus_input(call, norm.result, 3)), norm.mean,
                       norm.inverse_deviation, narrowed(sum)};
  };
}

/// The result, the length of each sequence, and the sum of the embeddings.
std::vector<TensorId> embed_and_normalize(Call& call) {
  Builder& b = call.builder();
  const Shape tokens = ops::expect_rank(b, "EmbedLayerNormalization", call.input(0), 2);
  const auto embedded = [&](size_t table, TensorId ids) {
    call.require().between(ids, 0, ops::expect_rank(b, "an embedding", call.input(table), 2)[0],
                           "an index");
    return ops::gather(b, call.input(table), ids, 0, ops::Negative::is_an_error);
  };
  const TensorId positions =
      call.has_input(8) ? call.input(8)
                        : b.map({tokens[1]}, [](const Indices& at) { return index_value(at[0]); });
  TensorId sum = embedded(2, call.input(0));
  sum = ops::binary(b, sum, embedded(3, positions), Op::add);
  if (call.has_input(1)) sum = ops::binary(b, sum, embedded(4, call.input(1)), Op::add);
  call.ignore({"mask_index_type"});  // It is for inferring shapes.
  const auto is_token = [](const Expr& x) {
    return cast(apply(Op::equal, x, ops::like(x, 1)), DType::i32);
  };
  const TensorId lengths =
      call.has_input(7) ? ops::reduce_over(b, call.input(7), Reducer::sum, {{1}, false}, is_token)
                        : ops::full(b, {tokens[0]}, constant(DType::i32, 0.0));
  return {ops::layer_norm(b, sum, {2}, {call.input(5), call.input(6)}, small_epsilon(call)).result,
          lengths, sum};
}

TensorId channels_first(Builder& b, TensorId x) {
  ops::expect_rank(b, "an operator on images", x, 4);
  return ops::transpose(b, x, {0, 3, 1, 2});
}

TensorId channels_last(Builder& b, TensorId x) { return ops::transpose(b, x, {0, 2, 3, 1}); }

/// Also SkipGroupNorm, which first adds two more inputs, and gives that sum too.
std::vector<TensorId> image_group_norm(Call& call) {
  Builder& b = call.builder();
  const bool is_last = call.get_flag("channels_last", true);
  TensorId sum = call.input(0);
  if (call.has_input(3)) {
    if (!is_last) Call::refuse_attribute("channels_last", "must be 1");
    const TensorId skip =
        call.rank(3) == 2 ? ops::unsqueeze(b, call.input(3), {1, 2}) : call.input(3);
    sum = plus_input(call, ops::binary(b, sum, skip, Op::add), 4);
  }
  const TensorId image = ops::widened(b, is_last ? channels_first(b, sum) : sum);
  const ops::Affine affine{ops::widened(b, call.input(1)), ops::widened(b, call.input(2))};
  const TensorId normalized = ops::group_norm(b, image, call.get<int64_t>("groups"), affine,
                                              call.get_real("epsilon", 1e-5F));
  const bool has_silu = call.get_flag("activation");
  const TensorId result = ops::unary(b, normalized, [&](const Expr& x) {
    return cast(has_silu ? ops::swish(x, 1) : x, call.type(0));
  });
  return {is_last ? channels_last(b, result) : result, sum};
}

}  // namespace

OperatorTable contrib_layer_operators() {
  return {
      {"BiasAdd",
       [](Call& call) { return plus_input(call, plus_input(call, call.input(0), 1), 2); }},
      {"BiasGelu", biased(ops::gelu)},
      {"BiasSplitGelu", bias_split_gelu},
      {"EmbedLayerNormalization", embed_and_normalize},
      {"FastGelu", biased(ops::tanh_gelu)},
      {"FusedConv", fused_conv},
      {"FusedGemm", fused_gemm},
      {"FusedMatMul", fused_matmul},
      {"Gelu", biased(ops::gelu)},
      {"GroupNorm", image_group_norm},
      {"QuickGelu", quick_gelu},
      {"SkipGroupNorm", image_group_norm},
      {"SkipLayerNormalization", skip_norm(true)},
      {"SkipSimplifiedLayerNormalization", skip_norm(false)},
      {"TransposeMatMul", fused_matmul},
  };
}

}  // namespace sunward::onnx
