#include "sunward/core/graph/ops/attention.h"

#include <array>
#include <limits>

#include "sunward/compiler/import/onnx/operators.h"
#include "sunward/core/graph/ops/indexing.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::onnx {
namespace {

/// An input as [batch, heads, length, width], from that or from [batch, length, heads * width].
TensorId split_heads(Call& call, size_t input, std::string_view head_count) {
  Builder& b = call.builder();
  const Shape shape = call.shape(input);
  if (shape.size() != 3) {
    call.ignore({head_count});
    ops::expect_rank(b, "an operator on heads", call.input(input), 4);
    return call.input(input);
  }
  const Shape split = {shape[0], shape[1], call.get<int64_t>(head_count), -1};
  return ops::transpose(b, ops::reshape(b, call.input(input), split), {0, 2, 1, 3});
}

/// Gives `x` the layout of the first input again.
TensorId join_heads(Call& call, TensorId x) {
  if (call.rank(0) == 4) return x;
  Builder& b = call.builder();
  const Shape shape = b.shape(x);
  return ops::reshape(b, ops::transpose(b, x, {0, 2, 1, 3}),
                      {shape[0], shape[2], shape[1] * shape[3]});
}

TensorId with_past(Call& call, size_t input, size_t past) {
  const TensorId current = split_heads(call, input, "kv_num_heads");
  return call.has_input(past) ? ops::concat(call.builder(), {call.input(past), current}, 2)
                              : current;
}

/// A mask that is shorter than the keys hides the rest.
std::optional<TensorId> full_mask(Call& call, const Size& keys) {
  if (!call.has_input(3) || call.rank(3) == 0) return call.optional_input(3);
  const Shape none(call.rank(3));
  const Size missing = max(keys - call.shape(3).back(), 0);
  const double hidden = is_float(call.type(3)) ? -std::numeric_limits<double>::infinity() : 0;
  return ops::pad(call.builder(), call.input(3), none,
                  ops::replaced(none, none.size() - 1, missing), ops::PadMode::constant,
                  constant(call.type(3), hidden));
}

std::optional<int64_t> window_size(Call& call, std::string_view name) {
  const int64_t size = call.get_int(name, -1);
  if (size < -1) Call::refuse_attribute(name, "must be -1 or more");
  return size < 0 ? std::nullopt : std::optional(std::min(size, kMaxElements));
}

std::vector<TensorId> attention(Call& call) {
  Builder& b = call.builder();
  const TensorId query = split_heads(call, 0, "q_num_heads");
  const TensorId key = with_past(call, 1, 4);
  const TensorId value = with_past(call, 2, 5);
  if (call.has_input(4) && call.has_input(6)) {
    throw InputError("expected past keys or key counts, found both");
  }
  ops::AttentionOptions options = {.scale = call.find<double>("scale"),
                                   .softcap = call.get_real("softcap", 0),
                                   .mask = full_mask(call, b.shape(key)[2]),
                                   .reach_before = window_size(call, "left_window_size"),
                                   .reach_after = window_size(call, "right_window_size"),
                                   .first_query = call.has_input(4) ? call.shape(4)[2] : 0,
                                   .key_counts = call.optional_input(6)};
  if (call.get_flag("is_causal")) options.reach_after = 0;
  options.wide_softmax = element_type(call.get_int("softmax_precision", 1)) == DType::f64;
  const int64_t shown = call.get_int("qk_matmul_output_mode", 0);
  if (shown < 0 || shown > 3) Call::refuse_attribute("qk_matmul_output_mode", "must be 0 to 3");
  options.all_scores = call.wants_output(3) && shown < 2;
  const ops::Attention stages = ops::attention(b, query, key, value, options);
  const std::array steps = {stages.scores, stages.capped, stages.masked, stages.weights};
  return {join_heads(call, stages.result), key, value, steps.at(shown)};
}

TensorId rotary_embedding(Call& call) {
  Builder& b = call.builder();
  const TensorId x = split_heads(call, 0, "num_heads");
  const int64_t rotated = call.get_int("rotary_embedding_dim", 0);
  const Size pairs = (rotated == 0 ? b.shape(x)[3] : rotated) / 2;
  const auto angles = [&](size_t input) {
    if (call.has_input(3) && call.rank(input) > 0) {
      call.require().between(call.input(3), 0, call.shape(input)[0], "a position");
    }
    const TensorId rows = call.has_input(3)
                              ? ops::gather(b, call.input(input), call.folded_input(3), 0)
                              : call.input(input);
    const Shape shape = ops::expect_rank(b, "rotary embedding", rows, 3);
    ops::expect_shape(b, "rotary embedding", "angles", shape, ops::replaced(shape, 2, pairs));
    return rows;
  };
  return join_heads(
      call, ops::rotary_embedding(b, x, angles(1), angles(2), call.get_flag("interleaved")));
}

/// Without the graphs that change its scores or weights.
TensorId flex_attention(Call& call) {
  const bool wide = element_type(call.get_int("softmax_precision", 1)) == DType::f64;
  return ops::attention(call.builder(), call.input(0), call.input(1), call.input(2),
                        {.scale = call.find<double>("scale"), .wide_softmax = wide})
      .result;
}

}  // namespace

OperatorTable attention_operators() {
  return {{"ai.onnx.preview.FlexAttention", flex_attention},
          {"Attention", attention},
          {"RotaryEmbedding", rotary_embedding}};
}

}  // namespace sunward::onnx
