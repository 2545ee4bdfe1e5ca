#include <cmath>

#include "sunward/compiler/import/onnx/operators.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::onnx {
namespace {

/// Steps through the tokens. Its tensors are f32, as [batch, tokens, heads, width].
class LinearAttention {
 public:
  explicit LinearAttention(Call& call) : b_(call.builder()) {
    const auto key_heads = call.get<int64_t>("kv_num_heads");
    const int64_t value_heads = call.get_int("v_num_heads", 0);
    const int64_t heads = value_heads == 0 ? key_heads : value_heads;
    query_ = by_heads(call, 0, call.get<int64_t>("q_num_heads"));
    key_ = by_heads(call, 1, key_heads);
    value_ = by_heads(call, 2, heads);
    const auto [gated, corrects] =
        call.choose<std::pair<bool, bool>>("update_rule", {{"gated_delta", {true, true}},
                                                           {"gated", {true, false}},
                                                           {"delta", {false, true}},
                                                           {"linear", {false, false}}});
    if (gated) decay_ = by_heads(call, 4, heads);
    if (corrects) rate_ = by_heads(call, 5, call.shape(5).back() == 1 ? 1 : heads);
    const Shape q = b_.shape(query_);
    ops::expect_shape(b_, "LinearAttention", "keys", b_.shape(key_),
                      ops::replaced(q, 2, key_heads));
    const Shape shape{q[0], heads, q[3], b_.shape(value_)[3]};
    state_ = call.has_input(3) ? ops::cast_to(b_, call.input(3), DType::f32)
                               : ops::full(b_, shape, Expr());
    ops::expect_shape(b_, "LinearAttention", "a state", b_.shape(state_), shape);
    output_heads_ = max(q[2], heads);
    if (output_heads_ % q[2] != 0 || output_heads_ % heads != 0 || heads % key_heads != 0)
      throw InputError("expected numbers of heads that divide one another");
    scale_ = call.get_real("scale", 0);
    if (scale_ == 0) scale_ = 1 / std::sqrt(static_cast<double>(q[3].value()));
  }

  /// [batch, heads, key width, value width]
  TensorId state() const { return state_; }

  /// Updates the state, and gives [batch, output heads, value width].
  TensorId step(int64_t token) {
    const Shape shape = b_.shape(state_);
    const auto of_head = [&](TensorId x, const Indices& at, const Index& place) {
      const Shape own = b_.shape(x);
      return b_.at(x, {at[0], token, at[1] / (shape[1] / own[2]), own[3] == 1 ? 0 : place});
    };
    if (decay_) {
      state_ = b_.map(shape, [&](const Indices& at) {
        return b_.at(state_, at) * apply(Op::exp, of_head(*decay_, at, at[2]));
      });
    }
    const std::optional<TensorId> recalled =
        rate_ ? std::optional(read(key_, token, shape[1])) : std::nullopt;
    state_ = b_.map(shape, [&](const Indices& at) {
      Expr update = of_head(value_, at, at[3]);
      if (recalled)
        update = of_head(*rate_, at, 0) * (update - b_.at(*recalled, {at[0], at[1], at[3]}));
      return b_.at(state_, at) + (of_head(key_, at, at[2]) * update);
    });
    return ops::unary(b_, read(query_, token, output_heads_),
                      [&](const Expr& x) { return ops::scaled(x, scale_); });
  }

  Shape output_shape() const { return {b_.shape(state_)[0], output_heads_, b_.shape(state_)[3]}; }

 private:
  TensorId by_heads(const Call& call, size_t input, int64_t heads) const {
    const Shape shape = ops::expect_rank(b_, "LinearAttention", call.input(input), 3);
    if (heads < 1) throw InputError("expected positive numbers of heads");
    return ops::reshape(b_, ops::cast_to(b_, call.input(input), DType::f32),
                        {shape[0], shape[1], heads, shape[2] / heads});
  }

  /// The token's vectors times the state.
  TensorId read(TensorId vectors, int64_t token, const Size& heads) const {
    const Shape shape = b_.shape(state_);
    return b_.reduce(
        Reducer::sum, {shape[0], heads, shape[3]}, {shape[2]},
        [&](const Indices& at, const Indices& over) {
          return Builder::Term{
              b_.at(vectors, {at[0], token, at[1] / (heads / b_.shape(vectors)[2]), over[0]}) *
              b_.at(state_, {at[0], at[1] / (heads / shape[1]), over[0], at[2]})};
        });
  }

  Builder& b_;
  TensorId query_ = 0;
  TensorId key_ = 0;
  TensorId value_ = 0;
  std::optional<TensorId> decay_;
  std::optional<TensorId> rate_;
  TensorId state_ = 0;
  Size output_heads_;
  double scale_ = 1;
};

/// Tensors of this shape, joined along a new second dimension.
TensorId over_tokens(Builder& b, std::vector<TensorId> steps, const Shape& shape) {
  if (steps.empty()) return ops::full(b, ops::joined({shape[0], 0}, ops::part(shape, 1)), Expr());
  for (TensorId& step : steps) step = ops::unsqueeze(b, step, {1});
  return ops::concat(b, steps, 1);
}

std::vector<TensorId> linear_attention(Call& call) {
  Builder& b = call.builder();
  call.ignore({"chunk_size"});
  LinearAttention layer(call);
  const Size tokens = call.shape(0)[1];
  constexpr int64_t kMostTokens = 4096;  // They are unrolled.
  if (!tokens.is_constant() || tokens.value() > kMostTokens)
    throw InputError("expected a fixed number of tokens, up to {}", kMostTokens);
  std::vector<TensorId> outputs;
  std::vector<TensorId> states;
  for (int64_t token = 0; token < tokens.value(); ++token) {
    outputs.push_back(layer.step(token));
    if (call.wants_output(2)) states.push_back(layer.state());
  }
  const Shape shape = layer.output_shape();
  const TensorId output =
      ops::reshape(b, over_tokens(b, outputs, shape), {shape[0], tokens, shape[1] * shape[2]});
  const DType kept = call.type(call.has_input(3) ? 3 : 0);
  return {ops::cast_to(b, output, call.type(0)), ops::cast_to(b, layer.state(), kept),
          ops::cast_to(b, over_tokens(b, states, b.shape(layer.state())), kept)};
}

}  // namespace

OperatorTable linear_attention_operators() { return {{"LinearAttention", linear_attention}}; }

}  // namespace sunward::onnx
