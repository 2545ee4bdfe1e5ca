#include "sunward/systems/serve/step_builder.h"

#include <fmt/format.h>

#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/indexing.h"
#include "sunward/core/graph/ops/linear.h"
#include "sunward/core/graph/ops/normalization.h"
#include "sunward/core/graph/ops/quantization.h"
#include "sunward/core/graph/ops/reductions.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::serve {

TensorId StepBuilder::table(const char* name, const Shape& shape, int64_t count) {
  return b_.declare_range(b_.input(name, DType::i32, shape), {{0, count - 1}});
}

void StepBuilder::enter_block(size_t number) { prefix_ = fmt::format("layers.{}.", number); }

TensorId StepBuilder::add_x() {
  layer("embed_tokens");
  tokens_ = b_.symbol("tokens", {1, capacity_.tokens});
  return b_.input("x", DType::f32, {tokens_, config_.width});
}

TensorId StepBuilder::add_sums() { return b_.input("sums", DType::f32, {tokens_, config_.width}); }

Size StepBuilder::wanted_rows() { return b_.symbol("rows", {1, capacity_.sequences}); }

void StepBuilder::add_wanted() { wanted_ = table("wanted", {wanted_rows()}, capacity_.tokens); }

TensorId StepBuilder::add_inputs(bool is_paged) {
  const TensorId x = add_x();
  batch_.positions = table("positions", {tokens_}, capacity_.context());
  add_wanted();
  for (const Rotation& rotation : decoder_.rotations)
    angles_.push_back(b_.input(fmt::format("angles_{}", angles_.size()), DType::f32,
                               {tokens_, 2, rotation.pairs()}));
  if (!is_paged) return x;
  batch_.sequences = table("sequences", {tokens_}, capacity_.sequences);
  places_ = table("places", {tokens_}, capacity_.pages * kPageSlots);
  batch_.pages = table("pages", {capacity_.sequences, capacity_.pages_each}, capacity_.pages);
  return x;
}

TensorId StepBuilder::with_positions(TensorId x) {
  if (!config_.style.learns_positions) return x;
  const Weights learnt =
      parameters_.matrix("embed_positions.weight", config_.positions, config_.width);
  const TensorId all = b_.constant(converted(learnt, DType::f32, threads_).values);
  return b_.map(b_.shape(x), [&](const Indices& at) {
    const Index position = min(b_.lookup(batch_.positions, {at[0]}), config_.positions - 1);
    return b_.at(x, at) + b_.at(all, {position, at[1]});
  });
}

TensorId StepBuilder::vector(const std::string& name, int64_t length) {
  return b_.constant(parameters_.vector(prefix_ + name, length), prefix_ + name);
}

TensorId StepBuilder::norm(const std::string& name, TensorId x) {
  layer(name);
  const ops::DimList last{b_.shape(x).size() - 1};
  TensorId scale = vector(name + ".weight", width_of(x));
  if (decoder_.norm_offset != 0)
    scale = ops::unary(b_, scale,
                       [&](const Expr& own) { return own + ops::like(own, decoder_.norm_offset); });
  if (!config_.style.is_classic) return ops::rms_norm(b_, x, last, {scale}, decoder_.epsilon);
  return ops::layer_norm(b_, x, last, {scale, vector(name + ".bias", width_of(x))},
                         decoder_.epsilon)
      .result;
}

TensorId StepBuilder::add_residual(TensorId x, TensorId result, const char* result_norm) {
  if (config_.style.norms_results) result = norm(result_norm, result);
  return ops::binary(b_, x, result, [&](const Expr& old, const Expr& own) {
    return old + ops::scaled(own, decoder_.residual_scale);
  });
}

Weights StepBuilder::in_precision(const Weights& weights, std::optional<DType> type) const {
  const bool is_exact = type == DType::f32 && !weights.scales;
  return type && !is_exact ? converted(weights, *type, threads_) : weights;
}

Weights StepBuilder::own_part(const Weights& weights, const Cut& cut, std::optional<DType> type,
                              const std::string& name) const {
  if (!cut.is_of_depth) return in_precision(some_rows(weights, cut.own), type);
  const Weights whole = in_precision(weights, type);
  if (std::optional<Weights> own = some_columns(whole, cut.own)) return std::move(*own);
  throw InputError(
      "{} ranks would cut a block of {} quantised weights in {}, whose rows have {}; take fewer "
      "ranks, or the precision bf16 or fp32",
      shard_.ranks, whole.block(), quote(name), cut.whole);
}

std::optional<DType> StepBuilder::sensitive_type() const {
  return precision_.weights == DType::i4 ? DType::i8 : precision_.weights;
}

const StepBuilder::Levels& StepBuilder::in_levels(TensorId x, int64_t block) {
  const auto [entry, is_new] = levels_.try_emplace({x, block});
  if (is_new) {
    const ops::Quantization blocks = ops::fit_blocks(b_, x, block);
    const TensorId values = ops::quantize(b_, x, blocks, DType::i8);
    entry->second = {values, blocks.scale, ops::dequantize(b_, values, blocks, DType::f32)};
  }
  return entry->second;
}

TensorId StepBuilder::rounded_for(TensorId x, DType other) {
  if (!precision_.rounds_inputs || other != precision_.cache) return x;
  const auto [entry, is_new] = rounded_.try_emplace(x);
  if (is_new) entry->second = ops::cast_to(b_, x, other);
  return entry->second;
}

TensorId StepBuilder::sum_products(TensorId x, int64_t columns, const Builder::Element& weight) {
  return sum_terms(x, columns, [&](const Indices& at) {
    return cast(b_.at(x, {at[0], at[2]}), DType::f32) * weight(at);
  });
}

TensorId StepBuilder::sum_terms(TensorId x, int64_t columns, const Builder::Element& term) {
  return b_.reduce(Reducer::sum, {b_.shape(x)[0], columns}, {width_of(x)},
                   [&](const Indices& at, const Indices& over) {
                     return Builder::Term{term({at[0], at[1], over[0]})};
                   });
}

TensorId StepBuilder::multiply(TensorId x, const Weights& weights, const std::string& name) {
  const int64_t columns = weights.row_count();
  const auto by = [&](TensorId rows, TensorId matrix) {
    return sum_products(rows, columns, [&](const Indices& at) {
      return cast(b_.at(matrix, {at[1], at[2]}), DType::f32);
    });
  };
  const TensorId values = b_.constant(weights.values, name);
  if (!weights.scales) return by(rounded_for(x, weights.values.type()), values);
  const int64_t block = weights.block();
  const ops::Quantization blocks{
      b_.constant(compacted(*weights.scales), name + ".scales"), {}, -1, block};
  const TensorId rounded = in_levels(x, block).rounded;
  const TensorId sums = by(rounded, ops::dequantize(b_, values, blocks, DType::f32));
  if (!weights.minima) return sums;
  return ops::binary(
      b_, sums, by(block_totals(rounded, block), b_.constant(*weights.minima, name + ".minima")),
      Op::sub);
}

TensorId StepBuilder::block_totals(TensorId x, int64_t block) {
  return ops::reduce_over(b_, ops::reshape(b_, x, {b_.shape(x)[0], width_of(x) / block, block}),
                          Reducer::sum, {{2}, false});
}

TensorId StepBuilder::linear(const std::string& name, TensorId x, const Cut& cut) {
  layer(name);
  return with_bias(name, multiply(x, matrix_of(name, cut), prefix_ + name + ".weight"), cut);
}

Weights StepBuilder::matrix_of(const std::string& name, const Cut& cut) {
  const std::string full = prefix_ + name + ".weight";
  const auto type = name.ends_with("v_proj") ? sensitive_type() : precision_.weights;
  return own_part(parameters_.matrix(full, cut.rows(config_.width), cut.depth(config_.width)), cut,
                  type, full);
}

TensorId StepBuilder::with_bias(const std::string& name, TensorId y, const Cut& cut) {
  const std::string bias_name = prefix_ + name + ".bias";
  if (!parameters_.has(bias_name)) return y;
  const Weights bias{parameters_.vector(bias_name, cut.rows(config_.width))};
  if (cut.is_of_depth && shard_.rank != 0) return y;  // The sum over ranks must have it once.
  const Weights own = cut.is_of_depth ? bias : some_columns(bias, cut.own).value();
  return ops::binary(b_, y, b_.constant(own.values, bias_name), Op::add);
}

TensorId StepBuilder::rotated(TensorId x, TensorId angles) {
  const int64_t pairs = width_of(angles);
  return b_.map(b_.shape(x), [&](const Indices& at) {
    const Index pair = at[2] % pairs;
    const Expr across =
        b_.at(x, {at[0], at[1], (at[2] + pairs) % (2 * pairs)}) * b_.at(angles, {at[0], 1, pair});
    const Expr turned = (b_.at(x, at) * b_.at(angles, {at[0], 0, pair})) +
                        select(test(Predicate::below(at[2], pairs)), -across, across);
    return select(test(Predicate::below(at[2], 2 * pairs)), turned, b_.at(x, at));
  });
}

StepBuilder::Cut StepBuilder::cut_of_heads(int64_t count, const Slice& own,
                                           bool is_of_depth) const {
  return {count * config_.head_width, own.times(config_.head_width), is_of_depth};
}

std::array<TensorId, 3> StepBuilder::project_inputs(TensorId x) {
  const std::array<std::string, 3> names{"self_attn.q_proj", "self_attn.k_proj",
                                         "self_attn.v_proj"};
  const Cut of_keys = cut_of_heads(config_.key_heads, shard_.key_heads);
  const std::array cuts{cut_of_heads(config_.heads, shard_.heads), of_keys, of_keys};
  std::vector<Weights> matrices;
  for (size_t i = 0; i < names.size(); ++i) matrices.push_back(matrix_of(names[i], cuts[i]));
  const auto is_short = [&](const Weights& own) { return own.values.type() == precision_.cache; };
  std::optional<TensorId> all;
  if (precision_.rounds_inputs && std::ranges::all_of(matrices, is_short)) {
    layer("self_attn.qkv_proj");
    all = multiply(x, one_below_another(matrices), prefix_ + "self_attn.qkv_proj.weight");
  }
  std::array<TensorId, 3> rows{};
  for (int64_t i = 0, first = 0; i < std::ssize(names); first += cuts[i++].own.count) {
    layer(names[i]);
    const TensorId y = all ? ops::slice(b_, *all, {{1, first, cuts[i].own.count}})
                           : multiply(x, matrices[i], prefix_ + names[i] + ".weight");
    rows[i] = with_bias(names[i], y, cuts[i]);
  }
  return rows;
}

TensorId StepBuilder::heads_of(const std::string& letter, TensorId rows, bool has_window) {
  const std::string name = "self_attn." + letter;
  layer(name + "_proj");
  TensorId y =
      ops::reshape(b_, rows, {tokens_, width_of(rows) / config_.head_width, config_.head_width});
  if (letter == "v") return y;
  if (config_.style.norms_heads) y = norm(name + "_norm", y);
  return angles_.empty() ? y : rotated(y, has_window ? angles_.back() : angles_.front());
}

StepBuilder::Heads StepBuilder::start_block(size_t number, TensorId x) {
  enter_block(number);
  const bool has_window = config_.blocks[number].window.has_value();
  const auto [query, keys, values] = project_inputs(norm("input_layernorm", x));
  return {heads_of("q", query, has_window), heads_of("k", keys, has_window),
          heads_of("v", values, has_window)};
}

double StepBuilder::divisor(size_t number) const {
  return decoder_.scales_by_layer ? static_cast<double>(number + 1) : 1;
}

TensorId StepBuilder::attention(size_t number, const Heads& heads,
                                std::vector<ops::PagedCache>& caches) {
  const std::optional<int64_t> window = config_.blocks[number].window;
  layer("self_attn");
  const ops::PagedCache old{
      b_.input(prefix_ + "keys", precision_.cache,
               {capacity_.pages, shard_.key_heads.count, config_.head_width, kPageSlots}),
      b_.input(prefix_ + "values", precision_.cache,
               {capacity_.pages, shard_.key_heads.count, kPageSlots, config_.head_width})};
  caches.push_back(
      ops::write_pages(b_, old, places_, heads.keys, heads.values, /*is_distinct=*/true));
  return ops::paged_attention(
      b_, rounded_for(heads.query, precision_.cache), caches.back(), batch_,
      {decoder_.attention_scale / divisor(number), decoder_.attention_softcap,
       window < capacity_.context() ? window : std::nullopt});
}

TensorId StepBuilder::project_heads(size_t number, TensorId mixed) {
  enter_block(number);
  const Cut cut = cut_of_heads(config_.heads, shard_.heads, /*is_of_depth=*/true);
  return linear("self_attn.o_proj", ops::reshape(b_, mixed, {tokens_, cut.own.count}), cut);
}

TensorId StepBuilder::after_attention(size_t number, TensorId x, TensorId result) {
  enter_block(number);
  return add_residual(x, result, "post_attention_layernorm");
}

TensorId StepBuilder::after_feed_forward(size_t number, TensorId x, TensorId result) {
  enter_block(number);
  return add_residual(x, result, "post_feedforward_layernorm");
}

TensorId StepBuilder::finish_block(size_t number, TensorId x, TensorId mixed) {
  x = after_attention(number, x, project_heads(number, mixed));
  return after_feed_forward(number, x, feed_forward(x, config_.blocks[number]));
}

TensorId StepBuilder::gated(TensorId gate, TensorId up) {
  return ops::binary(b_, gate, up, [&](const Expr& g, const Expr& u) {
    return activated(decoder_.activation, g) * u;
  });
}

TensorId StepBuilder::before_feed_forward(TensorId x) {
  return norm(
      config_.style.norms_results ? "pre_feedforward_layernorm" : "post_attention_layernorm", x);
}

TensorId StepBuilder::feed_forward(TensorId x, const DecoderConfig::Block& kind) {
  x = before_feed_forward(x);
  if (kind.has_experts) return experts(x);
  const Cut outward{config_.inner_width, shard_.inner};
  const TensorId up = linear("mlp.up_proj", x, outward);
  const TensorId inner =
      config_.style.is_gated
          ? gated(linear("mlp.gate_proj", x, outward), up)
          : ops::unary(b_, up, std::bind_front(experts::activated, decoder_.activation));
  return linear("mlp.down_proj", inner, {outward.whole, outward.own, /*is_of_depth=*/true});
}

TensorId StepBuilder::logits(TensorId x) {
  prefix_.clear();
  layer("wanted");
  const TensorId rows = b_.map({b_.shape(wanted_)[0], config_.width}, [&](const Indices& at) {
    return b_.at(x, {min(b_.lookup(wanted_, {at[0]}), tokens_ - 1), at[1]});
  });
  const TensorId normed = norm("norm", rows);
  layer("lm_head");
  const bool is_tied = config_.style.is_tied && !parameters_.has("lm_head.weight");
  const std::string name = is_tied ? "embed_tokens.weight" : "lm_head.weight";
  const Weights weights = own_part(parameters_.matrix(name, config_.vocabulary, config_.width),
                                   {config_.vocabulary, shard_.vocabulary}, sensitive_type(), name);
  return ops::unary(b_, multiply(normed, weights, name), [&](const Expr& sum) {
    const Expr logit = ops::scaled(sum, decoder_.logit_scale);
    const double cap = decoder_.logit_softcap;
    return cap > 0 ? ops::scaled(apply(Op::tanh, ops::scaled(logit, 1 / cap)), cap) : logit;
  });
}

TensorId StepBuilder::head(TensorId x) {
  const TensorId all = logits(x);
  layer("log_softmax");
  return ops::log_softmax(b_, all, {1});
}

}  // namespace sunward::serve
