#include "sunward/systems/serve/step_graph.h"

#include <fmt/format.h>

#include "sunward/core/base/file_ending.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/normalization.h"
#include "sunward/core/graph/ops/reductions.h"
#include "sunward/core/graph/ops/views.h"
#include "sunward/core/graph/passes.h"
#include "sunward/systems/serve/step_builder.h"

namespace sunward::serve {

Graph StepBuilder::build(bool finds_best) && {
  TensorId x = with_positions(add_inputs(/*is_paged=*/true));
  std::optional<TensorId> given;
  if (finds_best)
    given =
        table("given", {b_.symbol("given_rows", {1, capacity_.sequences})}, capacity_.sequences);
  std::vector<ops::PagedCache> caches;
  for (size_t i = 0; i < config_.blocks.size(); ++i)
    x = finish_block(i, x, attention(i, start_block(i, x), caches));
  const TensorId all = head(x);
  given ? output_best(all, *given) : b_.output(all, "log_probabilities");
  output_states(caches);
  require_all_used();
  return take_graph();
}

void StepBuilder::output_best(TensorId all, TensorId given) {
  layer("best");
  const Size rows = b_.shape(all)[0];
  b_.output(b_.map({b_.shape(given)[0], config_.vocabulary},
                   [&](const Indices& at) {
                     return b_.at(all, {min(b_.lookup(given, {at[0]}), rows - 1), at[1]});
                   }),
            "log_probabilities");
  b_.output(ops::reduce_over(b_, all, Reducer::argmax, {{1}, false}), "best_tokens");
  b_.output(ops::reduce_over(b_, all, Reducer::max, {{1}, false}), "best_log_probabilities");
}

std::vector<Graph> StepBuilder::build_pieces() && {
  std::vector<Graph> pieces;
  for (size_t next = 0; next <= config_.blocks.size(); ++next) {
    TensorId x = add_inputs(/*is_paged=*/false);
    const TensorId mixed =
        b_.input("mixed", DType::f32, {tokens_, config_.heads, config_.head_width});
    x = next == 0 ? with_positions(x) : finish_block(next - 1, x, mixed);
    if (next == config_.blocks.size()) {
      b_.output(head(x), "log_probabilities");
    } else {
      b_.output(x, "next_x");
      const auto [query, keys, values] = start_block(next, x);
      b_.output(ops::unary(b_, query,
                           [&](const Expr& own) { return ops::scaled(own, 1 / divisor(next)); }),
                "query");
      b_.output(keys, "keys");
      b_.output(values, "values");
    }
    pieces.push_back(take_graph());
  }
  require_all_used();
  return pieces;
}

std::vector<Graph> StepBuilder::build_shard(bool banks_experts) && {
  std::vector<Graph> pieces;
  for (size_t i = 0; i < config_.blocks.size(); ++i) {
    pieces.push_back(attention_piece(i));
    pieces.push_back(feed_forward_piece(i, banks_experts));
  }
  pieces.push_back(head_piece());
  if (shard_.rank == 0) pieces.push_back(softmax_piece());
  require_all_used();
  return pieces;
}

std::vector<Graph> StepBuilder::build_offloaded(size_t first) && {
  const size_t layers = config_.blocks.size();
  std::vector<Graph> pieces;
  for (size_t next = 0; next <= layers; ++next) {
    TensorId x = add_inputs(/*is_paged=*/true);
    const TensorId sums = add_sums();
    x = next == 0 ? with_positions(x) : after_feed_forward(next - 1, x, sums);
    std::vector<ops::PagedCache> caches;
    const auto attended = [&] { return attention(next, start_block(next, x), caches); };
    for (; next < layers && (next < first || !config_.blocks[next].has_experts); ++next)
      x = finish_block(next, x, attended());
    if (next < layers) {
      output_routing(after_attention(next, x, project_heads(next, attended())));
    } else {
      b_.output(head(x), "log_probabilities");
    }
    output_states(caches);
    pieces.push_back(take_graph());
  }
  require_all_used();
  return pieces;
}

void StepBuilder::require_all_used() {
  parameters_.embedding();
  parameters_.require_all_used();
}

Graph StepBuilder::take_graph() {
  angles_.clear();
  levels_.clear();
  rounded_.clear();
  prefix_.clear();
  return remove_dead_nodes(std::exchange(b_, {}).finish());
}

void StepBuilder::output_states(const std::vector<ops::PagedCache>& caches) {
  size_t state = b_.graph().inputs.size() - (2 * caches.size());
  for (const auto& [keys, values] : caches) {
    for (const TensorId pool : {keys, values}) {
      b_.output(pool, fmt::format("next_{}", state));
      b_.update_in_place(state++);
    }
  }
}

Graph StepBuilder::attention_piece(size_t number) {
  TensorId x = add_inputs(/*is_paged=*/true);
  const TensorId sums = add_sums();
  x = number == 0 ? with_positions(x) : after_feed_forward(number - 1, x, sums);
  std::vector<ops::PagedCache> caches;
  b_.output(x, "next_x");
  b_.output(project_heads(number, attention(number, start_block(number, x), caches)), "own_sums");
  output_states(caches);
  return take_graph();
}

Graph StepBuilder::feed_forward_piece(size_t number, bool banks_experts) {
  const TensorId before = add_x();
  const TensorId x = after_attention(number, before, add_sums());
  if (banks_experts && config_.blocks[number].has_experts) {
    output_routing(x);
  } else {
    b_.output(x, "next_x");
    b_.output(feed_forward(x, config_.blocks[number]), "own_sums");
  }
  return take_graph();
}

Graph StepBuilder::head_piece() {
  const TensorId x = add_x();
  const TensorId sums = add_sums();
  add_wanted();
  b_.output(logits(after_feed_forward(config_.blocks.size() - 1, x, sums)), "logits");
  return take_graph();
}

Graph StepBuilder::softmax_piece() {
  layer("log_softmax");
  const Size rows = wanted_rows();
  std::vector<TensorId> parts(shard_.ranks);
  for (int rank = 0; rank < shard_.ranks; ++rank) {
    parts[rank] = b_.input(fmt::format("logits_{}", rank), DType::f32,
                           {rows, shard_of(config_, rank, shard_.ranks).vocabulary.count});
  }
  b_.output(ops::log_softmax(b_, ops::concat(b_, parts, 1), {1}), "log_probabilities");
  return take_graph();
}

Precision Precision::on_tensor_cores(DType stored) const {
  const DType own = !weights && is_short_float(stored) ? stored : cache;
  return {weights, own, is_short_float(own)};
}

Precision find_precision(const std::string& name) {
  static const std::map<std::string, Precision> known{{"auto", {}},
                                                      {"fp32", {DType::f32}},
                                                      {"bf16", {DType::bf16, DType::bf16}},
                                                      {"int8", {DType::i8, DType::f16}},
                                                      {"int4", {DType::i4, DType::f16}}};
  const auto found = known.find(lower_case(name));
  if (found != known.end()) return found->second;
  throw InputError("the precision {} is not one of auto, fp32, bf16, int8, int4", quote(name));
}

Graph step_graph(const Checkpoint& checkpoint, const Decoder& decoder, const Precision& precision,
                 const Capacity& capacity, bool finds_best, int threads) {
  return StepBuilder(checkpoint, decoder, precision, capacity, shard_of(decoder.config, 0, 1),
                     threads)
      .build(finds_best);
}

std::vector<Graph> step_pieces(const Checkpoint& checkpoint, const Decoder& decoder,
                               const Precision& precision, const Capacity& capacity, int threads) {
  return StepBuilder(checkpoint, decoder, precision, capacity, shard_of(decoder.config, 0, 1),
                     threads)
      .build_pieces();
}

std::vector<Graph> shard_pieces(const Checkpoint& checkpoint, const Decoder& decoder,
                                const Precision& precision, const Capacity& capacity,
                                const Shard& shard, bool banks_experts, int threads) {
  return StepBuilder(checkpoint, decoder, precision, capacity, shard, threads)
      .build_shard(banks_experts);
}

std::vector<Graph> offloaded_pieces(const Checkpoint& checkpoint, const Decoder& decoder,
                                    const Precision& precision, const Capacity& capacity,
                                    size_t first, int threads) {
  return StepBuilder(checkpoint, decoder, precision, capacity, shard_of(decoder.config, 0, 1),
                     threads)
      .build_offloaded(first);
}

std::vector<Graph> expert_graphs(const Checkpoint& checkpoint, const Decoder& decoder,
                                 const Precision& precision, const Capacity& capacity, size_t first,
                                 int64_t most_rows, int threads) {
  return StepBuilder(checkpoint, decoder, precision, capacity, shard_of(decoder.config, 0, 1),
                     threads)
      .build_experts(first, most_rows);
}

}  // namespace sunward::serve
