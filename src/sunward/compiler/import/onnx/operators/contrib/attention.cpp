
#include "sunward/core/graph/ops/attention.h"

#include <cmath>

#include "sunward/compiler/import/onnx/operators/contrib/contrib.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/indexing.h"
#include "sunward/core/graph/ops/linear.h"
#include "sunward/core/graph/ops/normalization.h"
#include "sunward/core/graph/ops/reductions.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::onnx {
namespace {

/// Each is [batch, heads, length, width].
struct Heads {
  TensorId query = 0;
  TensorId key = 0;
  TensorId value = 0;
};

int64_t head_count(Call& call, std::string_view name) {
  const auto count = call.get<int64_t>(name);
  if (count < 1) Call::refuse_attribute(name, "must be positive");
  return count;
}

/// From [batch, length, heads * width], and back.
TensorId to_heads(Builder& b, TensorId x, const Size& heads) {
  const Shape shape = ops::expect_rank(b, "attention", x, 3);
  return ops::transpose(b, ops::reshape(b, x, {shape[0], shape[1], heads, shape[2] / heads}),
                        {0, 2, 1, 3});
}

TensorId from_heads(Builder& b, TensorId x) {
  const Shape shape = b.shape(x);
  return ops::reshape(b, ops::transpose(b, x, {0, 2, 1, 3}),
                      {shape[0], shape[2], shape[1] * shape[3]});
}

std::optional<double> attention_scale(Call& call) {
  const double scale = call.get_real("scale", 0);
  return scale == 0 ? std::nullopt : std::optional(scale);
}

/// Whether a key is no padding, for `at` in the scores. The mask has ends, ends and then starts, or
/// a flag for each key or pair.
Expr is_unpadded(const Builder& b, TensorId mask, const Shape& scores, const Indices& at) {
  const Shape shape = b.shape(mask);
  if (shape.size() == 1) {
    const auto is_before = [&](const Index& place) {
      return apply(Op::less, index_value(at[3]), cast(b.at(mask, {place}), DType::i64));
    };
    if (shape[0] != 2 * scores[0]) {
      ops::expect_shape(b, "attention", "a mask", shape, {scores[0]});
      return is_before(at[0]);
    }
    return apply(Op::bit_and, is_before(at[0]), apply(Op::bit_not, is_before(at[0] + scores[0])));
  }
  const ops::DimList dims = shape.size() == 2 ? ops::DimList{0, 3} : ops::DimList{0, 2, 3};
  ops::expect_broadcast(b, "attention", shape, ops::pick(scores, dims));
  const Expr flag = ops::broadcast_at(b, mask, ops::pick(at, dims));
  return apply(Op::less, ops::like(flag, 0), flag);
}

/// What Attention and MultiHeadAttention share. Padding only lowers a score by a large number.
TensorId attend(Call& call, const Heads& heads, const Size& past, std::optional<TensorId> mask,
                std::optional<TensorId> bias) {
  Builder& b = call.builder();
  ops::AttentionOptions options{.scale = attention_scale(call), .mask = bias, .first_query = past};
  if (call.get_flag("unidirectional")) options.reach_after = 0;
  const Expr lowered = constant(DType::f32, call.get_real("mask_filter_value", -10000));
  if (mask) {
    const Shape scores = ops::replaced(b.shape(heads.query), 3, b.shape(heads.key)[2]);
    const Shape shape{scores[0], 1, b.shape(*mask).size() == 3 ? scores[2] : 1, scores[3]};
    options.mask = b.map(shape, [&](const Indices& at) {
      return select(is_unpadded(b, *mask, scores, at), Expr(), lowered);
    });
    if (bias) options.mask = ops::binary(b, *options.mask, ops::widened(b, *bias), Op::add);
  }
  return from_heads(b, ops::attention(b, heads.query, heads.key, heads.value, options).result);
}

/// `projected` has the queries, keys and values side by side. One state holds both of the latter.
std::vector<TensorId> self_attention(Call& call, TensorId projected, std::optional<TensorId> mask,
                                     std::optional<TensorId> past, std::optional<TensorId> bias) {
  Builder& b = call.builder();
  for (const std::string_view name : {"do_rotary", "past_present_share_buffer"}) {
    if (call.get_flag(name)) Call::refuse_attribute(name, "must be 0");
  }
  call.ignore({"rotary_embedding_dim"});
  const Size third = ops::expect_rank(b, "Attention", projected, 3)[2] / 3;
  const std::optional<Dims> sizes = call.find<Dims>("qkv_hidden_sizes");
  if (sizes && sizes->size() != 3) Call::refuse_attribute("qkv_hidden_sizes", "must have 3 values");
  std::vector<TensorId> parts =
      ops::split(b, projected, 2, sizes ? to_shape(*sizes) : Shape(3, third));
  for (TensorId& part : parts) part = to_heads(b, part, head_count(call, "num_heads"));
  const Size seen = past ? ops::expect_rank(b, "Attention", *past, 5)[3] : 0;
  for (int64_t i = 1; past && i < 3; ++i)
    parts[i] = ops::concat(b, {ops::unstack(b, *past, i - 1), parts[i]}, 2);
  const TensorId result = attend(call, {parts[0], parts[1], parts[2]}, seen, mask, bias);
  if (!call.wants_output(1)) return {result};
  return {result, ops::stack(b, {parts[1], parts[2]})};
}

std::vector<TensorId> projecting_attention(Call& call) {
  const TensorId projected =
      ops::gemm(call.builder(), call.input(0), call.input(1), call.optional_input(2), {});
  return self_attention(call, projected, call.optional_input(3), call.optional_input(4),
                        call.optional_input(5));
}

std::vector<TensorId> quantized_attention(Call& call) {
  const TensorId projected = plus_input(call, dequantized_product(call, {0, 3, 6}, {1, 4, 7}), 2);
  return self_attention(call, ops::cast_to(call.builder(), projected, call.type(2)),
                        call.optional_input(5), call.optional_input(8), std::nullopt);
}

/// One of the tensors that lie side by side in [batch, length, heads, tensors, width].
TensorId packed_heads(Builder& b, TensorId x, int64_t which) {
  const Shape shape = b.shape(x);
  return b.map({shape[0], shape[2], shape[1], shape[4]},
               [&](const Indices& at) { return b.at(x, {at[0], at[2], at[1], which, at[3]}); });
}

/// Keys and values that come as heads are a cache, which has its bias already.
Heads multiple_heads(Call& call) {
  Builder& b = call.builder();
  const int64_t count = head_count(call, "num_heads");
  const size_t packed = call.rank(0) == 5 ? 0 : call.rank(1) == 5 ? 1 : 3;
  std::vector<TensorId> parts;
  Size start = 0;
  for (size_t i = 0; i < 3; ++i) {
    const bool is_cached = i > 0 && i < packed && call.rank(i) == 4;
    TensorId x = 0;
    if (i >= packed) {
      x = packed_heads(b, call.input(packed), static_cast<int64_t>(i - packed));
    } else {
      x = is_cached ? call.input(i) : to_heads(b, call.input(i), count);
    }
    const Size width = b.shape(x)[3];
    if (call.has_input(3) && !is_cached) {
      ops::expect_rank(b, "MultiHeadAttention", call.input(3), 1);
      const TensorId bias = ops::slice(b, call.input(3), {{0, start, count * width}});
      x = ops::binary(b, x, ops::reshape(b, bias, {count, 1, width}), Op::add);
    }
    start = start + (count * width);
    parts.push_back(x);
  }
  return {parts[0], parts[1], parts[2]};
}

std::vector<TensorId> multi_head_attention(Call& call) {
  Builder& b = call.builder();
  refuse_inputs(call, {{8, "past_sequence_length"}, {9, "cache_indirection"}});
  Heads heads = multiple_heads(call);
  Size seen = 0;
  if (call.has_input(6)) {
    heads.key = ops::concat(b, {call.input(6), heads.key}, 2);
    heads.value = ops::concat(b, {call.input(7), heads.value}, 2);
    seen = call.shape(6)[2];
  }
  return {attend(call, heads, seen, call.optional_input(4), call.optional_input(5)), heads.key,
          heads.value};
}

/// Rotates heads by the rows of two inputs, the cosines and the sines, at [batch or 1, length].
TensorId rotated(Call& call, TensorId x, TensorId positions, size_t cosines, bool interleaved,
                 std::optional<Size> pairs = {}) {
  Builder& b = call.builder();
  const auto angles = [&](size_t input) {
    const Shape shape = ops::expect_rank(b, "rotary embedding", call.input(input), 2);
    call.require().between(positions, 0, shape[0], "a position");
    const TensorId table = ops::slice(b, call.input(input), {{1, 0, pairs.value_or(shape[1])}});
    return ops::gather(b, table, positions, 0, ops::Negative::is_an_error);
  };
  const TensorId cos = angles(cosines);
  return ops::rotary_embedding(b, x, cos, angles(cosines + 1), interleaved);
}

/// Positions that go on from the first of `given`.
TensorId counted_from(Builder& b, TensorId given, const Size& length) {
  return b.map({1, length}, [&](const Indices& at) {
    return cast(b.at(given, Indices(b.shape(given).size())), DType::i64) + index_value(at[1]);
  });
}

TensorId contrib_rotary_embedding(Call& call) {
  Builder& b = call.builder();
  if (call.get_flag("is_packed_batching"))
    Call::refuse_attribute("is_packed_batching", "must be 0");
  if (call.get_real("scale", 1) != 1) Call::refuse_attribute("scale", "must be 1");
  const Size listed = ops::expect_rank(b, "rotary embedding", call.input(2), 2)[1];
  const int64_t width = call.get_int("rotary_embedding_dim", 0);
  const int64_t heads = call.get_int("num_heads", 0);
  TensorId x = call.input(0);
  if (call.rank(0) == 3) x = to_heads(b, x, width > 0 ? heads : call.shape(0)[2] / (2 * listed));
  const Size length = ops::expect_rank(b, "rotary embedding", x, 4)[2];
  const TensorId positions =
      call.rank(1) < 2 ? counted_from(b, call.input(1), length) : call.input(1);
  x = rotated(call, x, positions, 2, call.get_flag("interleaved"), width > 0 ? width / 2 : listed);
  return call.rank(0) == 3 ? from_heads(b, x) : x;
}

/// GroupQueryAttention. Each sequence has its own length, and its cache is filled from the start.
class GroupedQueries {
 public:
  explicit GroupedQueries(Call& call) : call_(call), b_(call.builder()), heads_(split_inputs()) {
    const Shape shape = b_.shape(heads_.query);
    length_ = shape[2];
    const Size past =
        call.has_input(3) ? ops::expect_rank(b_, "GroupQueryAttention", call.input(3), 4)[2] : 0;
    const Expr total = cast(call.scalar(6), DType::i64);
    capacity_ = call.is_known(6) ? max(call.size(6), past) : past + length_;
    call.require().all_true(ops::full(b_, {},
                                      apply(Op::equal, apply(Op::max, total, index_value(past)),
                                            index_value(capacity_))),
                            "total_sequence_length is not the past's length plus the query's");
    const TensorId last = ops::reshape(b_, call.input(5), {shape[0]});
    call.require().between(last, 0, capacity_, "a value of seqlens_k");
    ends_ =
        ops::unary(b_, last, [](const Expr& x) { return cast(x, DType::i64) + index_value(1); });
    // In a first prompt, padding follows the shorter sequences.
    starts_ = ops::unary(b_, ends_,
                         [&](const Expr& end) { return ops::relu(end - index_value(length_)); });
  }

  std::vector<TensorId> build() {
    normalize_and_rotate();
    const TensorId keys = appended(3, heads_.key);
    const TensorId values = appended(4, heads_.value);
    ops::AttentionOptions options{
        .scale = attention_scale(call_), .softcap = call_.get_real("softcap", 0), .mask = mask()};
    // No sequence starts later than this, which lets the kernel skip keys.
    options.first_query = capacity_ - length_;
    if (call_.get_flag("causal", true)) options.reach_after = 0;
    return {from_heads(b_, with_sinks(ops::attention(b_, heads_.query, keys, values, options))),
            keys, values};
  }

 private:
  Heads split_inputs() const {
    const int64_t queries = head_count(call_, "num_heads");
    const int64_t keys = head_count(call_, "kv_num_heads");
    if (call_.has_input(1))
      return {to_heads(b_, call_.input(0), queries), to_heads(b_, call_.input(1), keys),
              to_heads(b_, call_.input(2), keys)};
    const TensorId all = to_heads(b_, call_.input(0), Size(queries) + keys + keys);
    const std::vector<TensorId> parts = ops::split(b_, all, 1, {queries, keys, keys});
    return {parts[0], parts[1], parts[2]};
  }

  Expr position_of(const Index& sequence, const Index& token) const {
    return b_.at(starts_, {sequence}) + index_value(token);
  }

  void normalize_and_rotate() {
    const double epsilon = call_.get_real("qk_norm_epsilon", 1e-6F);
    const auto normalize = [&](TensorId& x, size_t input, std::string_view name) {
      const double own = call_.get_real(name, epsilon);
      if (call_.has_input(input)) x = ops::rms_norm(b_, x, {3}, {call_.input(input)}, own);
    };
    normalize(heads_.query, 14, "q_norm_epsilon");
    normalize(heads_.key, 15, "k_norm_epsilon");
    const bool interleaved = call_.get_flag("rotary_interleaved");
    if (!call_.get_flag("do_rotary")) return;
    const TensorId positions =
        call_.has_input(9) ? call_.input(9)
                           : b_.map({b_.shape(starts_)[0], length_},
                                    [&](const Indices& at) { return position_of(at[0], at[1]); });
    for (TensorId* x : {&heads_.query, &heads_.key})
      *x = rotated(call_, *x, positions, 7, interleaved);
  }

  /// The past of each sequence, then the new rows, then zeros.
  TensorId appended(size_t past, TensorId rows) const {
    const Shape shape = ops::replaced(b_.shape(rows), 2, capacity_);
    return b_.map(shape, [&](const Indices& at) {
      const Expr token = index_value(at[2]) - b_.at(starts_, {at[0]});
      const Expr nearest = apply(Op::min, ops::relu(token), index_value(length_ - 1));
      const Expr row = indirect_load(rows, b_.type(rows), at, {2}, {nearest});
      const Expr fresh = select(apply(Op::equal, token, nearest), row, ops::like(row, 0));
      if (!call_.has_input(past)) return fresh;
      const Size kept = ops::expect_rank(b_, "GroupQueryAttention", call_.input(past), 4)[2];
      ops::expect_shape(b_, "GroupQueryAttention", "a cache", call_.shape(past),
                        ops::replaced(shape, 2, kept));
      return select(apply(Op::less, token, index_value(0)),
                    b_.graph().at(call_.input(past), at, Predicate::below(at[2], kept)), fresh);
    });
  }

  TensorId mask() const {
    const int64_t window = call_.get_int("local_window_size", -1);
    const TensorId seen =
        b_.map({b_.shape(starts_)[0], 1, length_, capacity_}, [&](const Indices& at) {
          const Expr back = position_of(at[0], at[2]) - index_value(at[3]);
          Expr sees = apply(Op::less, index_value(at[3]), b_.at(ends_, {at[0]}));
          if (call_.get_flag("causal", true))
            sees = apply(Op::bit_and, sees, apply(Op::less_equal, index_value(0), back));
          return window < 0 ? sees
                            : apply(Op::bit_and, sees, apply(Op::less, back, index_value(window)));
        });
    if (!call_.has_input(10)) return seen;
    const Shape given = ops::expect_rank(b_, "GroupQueryAttention", call_.input(10), 4);
    const TensorId bias = ops::pad(b_, call_.input(10), Shape(4), {0, 0, 0, capacity_ - given[3]},
                                   ops::PadMode::constant, constant(call_.type(10), 0.0));
    return ops::binary(b_, seen, bias, [](const Expr& sees, const Expr& x) {
      return select(sees, x, ops::like(x, -INFINITY));
    });
  }

  /// A sink is one more logit in each softmax, whose value is zero.
  TensorId with_sinks(const ops::Attention& stages) const {
    if (call_.get_int("smooth_softmax", 0) != 1 && !call_.has_input(11)) return stages.result;
    const TensorId totals = ops::log_sum_exp(b_, ops::widened(b_, stages.masked), {{3}});
    return b_.map(b_.shape(stages.result), [&](const Indices& at) {
      const Expr total = ops::broadcast_at(b_, totals, at);
      const Expr sink = call_.has_input(11) ? cast(b_.at(call_.input(11), {at[1]}), total.type())
                                            : ops::like(total, 0);
      return b_.at(stages.result, at) * cast(ops::sigmoid(total - sink), b_.type(stages.result));
    });
  }

  Call& call_;
  Builder& b_;
  Heads heads_;
  Size length_;
  Size capacity_;
  TensorId starts_ = 0;  ///< [batch]: the position of the first new token.
  TensorId ends_ = 0;
};

std::vector<TensorId> group_query_attention(Call& call) {
  refuse_inputs(call, {{12, "k_scale"}, {13, "v_scale"}, {16, "query_seqlens"}});
  for (const std::string_view name : {"sliding_window_cache", "qk_output", "kv_cache_bit_width"}) {
    if (call.get_flag(name)) Call::refuse_attribute(name, "must be 0");
  }
  for (const std::string_view name : {"k_quant_type", "v_quant_type"})
    call.choose<bool>(name, {{"NONE", true}});
  return GroupedQueries(call).build();
}

}  // namespace

OperatorTable contrib_attention_operators() {
  return {
      {"Attention", projecting_attention},           {"GroupQueryAttention", group_query_attention},
      {"MultiHeadAttention", multi_head_attention},  {"QAttention", quantized_attention},
      {"RotaryEmbedding", contrib_rotary_embedding},
  };
}

}  // namespace sunward::onnx
