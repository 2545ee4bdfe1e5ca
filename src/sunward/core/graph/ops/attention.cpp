#include "sunward/core/graph/ops/attention.h"

#include <cmath>
#include <limits>

#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/normalization.h"
#include "sunward/error.h"

namespace sunward::ops {
namespace {

/// The pairs in reach, as far as shapes alone decide it.
Predicate in_reach(const AttentionOptions& options, const Index& query, const Index& key) {
  Predicate live;
  if (options.key_counts) return live;
  const Index ahead = key - query - options.first_query;
  if (options.reach_before) live = live & Predicate::at_least(ahead, -Size(*options.reach_before));
  if (options.reach_after) live = live & Predicate::at_least(*options.reach_after, ahead);
  return live;
}

/// The pairs in reach when the number of keys is data.
Expr in_counted_reach(const AttentionOptions& options, const Expr& count, const Size& queries,
                      const Indices& at) {
  const Expr ahead = index_value(at[3] - at[2] + queries) - count;
  Expr live = apply(Op::less, index_value(at[3]), count);
  const auto require = [&](const Expr& distance, std::optional<int64_t> reach) {
    if (reach)
      live = apply(Op::bit_and, live, apply(Op::less_equal, distance, index_value(*reach)));
  };
  require(-ahead, options.reach_before);
  require(ahead, options.reach_after);
  return live;
}

TensorId apply_masks(Builder& b, TensorId scores, const AttentionOptions& options) {
  if (!options.mask && !options.key_counts && !options.reach_before && !options.reach_after) {
    return scores;
  }
  const Shape shape = b.shape(scores);
  const Expr hidden = constant(b.type(scores), -std::numeric_limits<double>::infinity());
  return b.map(shape, [&](const Indices& at) {
    Expr score = b.at(scores, at);
    if (options.mask) {
      expect_broadcast(b, "attention", b.shape(*options.mask), shape);
      const Expr mask = broadcast_at(b, *options.mask, at);
      // PyTorch and ONNX add a boolean mask too, so a NaN under it reaches its row.
      score = score + (mask.type() == DType::boolean ? select(mask, like(score, 0), hidden)
                                                     : cast(mask, score.type()));
    }
    if (!options.key_counts) return select(test(in_reach(options, at[2], at[3])), score, hidden);
    expect_shape(b, "attention", "key counts", b.shape(*options.key_counts), {shape[0]});
    const Expr count = cast(b.at(*options.key_counts, {at[0]}), DType::i64);
    return select(in_counted_reach(options, count, shape[2], at), score, hidden);
  });
}

TensorId apply_softcap(Builder& b, TensorId scores, double softcap) {
  if (softcap <= 0) return scores;
  return unary(b, scores, [&](const Expr& score) {
    return scaled(apply(Op::tanh, scaled(score, 1 / softcap)), softcap);
  });
}

Size heads_per_key(const Builder& b, const Shape& q, const Shape& k, const Shape& v) {
  expect_shape(b, "attention", "keys", k, {q[0], k[1], k[2], q[3]});
  expect_shape(b, "attention", "values", v, replaced(k, 3, v[3]));
  if (q[1] == k[1]) return 1;
  if (k[1] == 0 || q[1] == 0 || q[1] % k[1] != 0) {
    throw InputError("attention expects key heads that divide the query heads, found {} for {}",
                     text_of(b, k), text_of(b, q));
  }
  return q[1] / k[1];
}

}  // namespace

Attention attention(Builder& b, TensorId query, TensorId key, TensorId value,
                    const AttentionOptions& options) {
  const Shape q = expect_rank(b, "attention", query, 4);
  const Shape k = expect_rank(b, "attention", key, 4);
  const Shape v = expect_rank(b, "attention", value, 4);
  const Size sharing = heads_per_key(b, q, k, v);
  // 16-bit scores would lose most of their digits in the softmax.
  const DType type = b.type(query);
  for (TensorId* operand : {&query, &key, &value}) *operand = widened(b, *operand);
  const TensorId products = b.reduce(
      Reducer::sum, replaced(q, 3, k[2]), {q[3]}, [&](const Indices& at, const Indices& over) {
        return Builder::Term{b.at(query, replaced(at, 3, over[0])) *
                                 b.at(key, {at[0], at[1] / sharing, at[3], over[0]}),
                             options.all_scores ? Predicate() : in_reach(options, at[2], at[3])};
      });
  const double scale =
      options.scale ? *options.scale : 1 / std::sqrt(static_cast<double>(q[3].value()));
  Attention stages;
  stages.scores = unary(b, products, [&](const Expr& x) { return scaled(x, scale); });
  stages.capped = apply_softcap(b, stages.scores, options.softcap);
  stages.masked = apply_masks(b, stages.capped, options);
  const bool may_see_nothing = options.hides_by_scores || options.mask || options.key_counts ||
                               options.reach_before || !options.first_query.never_negative();
  const TensorId logits =
      options.wide_softmax ? cast_to(b, stages.masked, DType::f64) : stages.masked;
  stages.weights = cast_to(
      b, softmax(b, logits, {3}, may_see_nothing ? EmptyRow::zeros : EmptyRow::nan), b.type(query));
  if (options.change_weights) stages.weights = options.change_weights(stages.weights);
  stages.result = b.reduce(
      Reducer::sum, replaced(q, 3, v[3]), {k[2]}, [&](const Indices& at, const Indices& over) {
        return Builder::Term{cast(b.at(stages.weights, replaced(at, 3, over[0])), b.type(value)) *
                                 b.at(value, {at[0], at[1] / sharing, over[0], at[3]}),
                             in_reach(options, at[2], over[0])};
      });
  for (TensorId* stage :
       {&stages.result, &stages.scores, &stages.capped, &stages.masked, &stages.weights}) {
    *stage = cast_to(b, *stage, type);
  }
  return stages;
}

std::optional<int64_t> causal_offset(const Array& mask) {
  if (mask.type() != DType::boolean || mask.dims().size() < 2 || mask.size() == 0)
    return std::nullopt;
  const int64_t keys = mask.dims().back();
  const int64_t queries = mask.dims().end()[-2];
  int64_t seen = 0;
  while (seen < keys && mask.at(seen).integer != 0) ++seen;
  for (int64_t i = 0; i < mask.size(); ++i) {
    if ((mask.at(i).integer != 0) != (i % keys < seen + (i / keys % queries))) return std::nullopt;
  }
  return seen - 1;
}

TensorId rotary_embedding(Builder& b, TensorId x, TensorId cos, TensorId sin, bool interleaved) {
  const Shape shape = expect_rank(b, "rotary embedding", x, 4);
  const Shape angles = expect_rank(b, "rotary embedding", cos, 3);
  const Size& pairs = angles[2];
  expect_shape(b, "rotary embedding", "sines", b.shape(sin), angles);
  expect_broadcast(b, "rotary embedding", angles, {shape[0], shape[2], pairs});
  if (pairs == 0 || !(shape[3] - 2 * pairs).never_negative()) {
    throw InputError("rotary embedding expects angles for at most half the width of {}, found {}",
                     text_of(b, shape), text_of(b, angles));
  }
  return b.map(shape, [&](const Indices& at) {
    const Index place = at[3] % (2 * pairs);
    const Index pair = interleaved ? place / 2 : place % pairs;
    const Index side = interleaved ? place % 2 : place / pairs;
    const Index partner = interleaved ? 2 * pair + 1 - side : pair + (1 - side) * pairs;
    const Indices angle = {at[0], at[2], pair};
    const Expr along = b.at(x, at) * broadcast_at(b, cos, angle);
    const Expr across = b.at(x, replaced(at, 3, partner)) * broadcast_at(b, sin, angle);
    const Expr rotated = select(test(Predicate::below(side, 1)), along - across, along + across);
    return select(test(Predicate::below(at[3], 2 * pairs)), rotated, b.at(x, at));
  });
}

}  // namespace sunward::ops
