// The parts of StepBuilder that make a mixture of experts.

#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/indexing.h"
#include "sunward/core/graph/ops/normalization.h"
#include "sunward/core/graph/ops/reductions.h"
#include "sunward/core/graph/ops/views.h"
#include "sunward/systems/serve/step_builder.h"

namespace sunward::serve {

TensorId StepBuilder::by_experts(const std::string& part, TensorId x, TensorId of_row) {
  layer("mlp.experts." + part);
  const std::string name = prefix_ + "mlp.experts." + part;
  const Cut cut{config_.experts.width, shard_.expert_inner, part == "down_proj"};
  const Weights weights =
      own_part(parameters_.experts(prefix_, part), cut, precision_.weights, name);
  const int64_t columns = weights.values.dims()[1];
  const TensorId values = b_.constant(weights.values, name);
  const auto weight = [&](TensorId stack, const Indices& at, int64_t block = 1) {
    return cast(b_.at(stack, {b_.lookup(of_row, {at[0]}), at[1], at[2] / block}), DType::f32);
  };
  if (!weights.scales)
    return sum_products(rounded_for(x, weights.values.type()), columns,
                        [&](const Indices& at) { return weight(values, at); });
  const int64_t block = weights.block();
  const TensorId scales = b_.constant(compacted(*weights.scales), name + ".scales");
  const Levels own = in_levels(x, block);
  const TensorId sums = sum_terms(x, columns, [&](const Indices& at) {
    const Expr level = cast(b_.at(own.values, {at[0], at[2]}), DType::f32);
    return (level * b_.at(own.scales, {at[0], at[2] / block})) *
           (weight(values, at) * weight(scales, at, block));
  });
  if (!weights.minima) return sums;
  const TensorId minima = b_.constant(*weights.minima, name + ".minima");
  return ops::binary(b_, sums,
                     sum_products(block_totals(own.rounded, block), columns,
                                  [&](const Indices& at) { return weight(minima, at); }),
                     Op::sub);
}

std::pair<TensorId, TensorId> StepBuilder::sorting(TensorId numbers) {
  const Shape all = b_.shape(numbers);
  const auto whole = [](const Index& index) { return cast(index_value(index), DType::i32); };
  const auto sum = [&](const std::function<Expr(const Index&, const Index&)>& term) {
    const TensorId sums =
        b_.reduce(Reducer::sum, all, all, [&](const Indices& at, const Indices& over) {
          return Builder::Term{term(at[0], over[0])};
        });
    return b_.declare_range(sums, {{0, largest(all[0]) - 1}});
  };
  const auto key = [&](const Index& place) {
    return (b_.at(numbers, {place}) * whole(largest(all[0]))) + whole(place);
  };
  const TensorId homes = sum([&](const Index& own, const Index& other) {
    return cast(apply(Op::less, key(other), key(own)), DType::i32);
  });
  const TensorId sources = sum([&](const Index& place, const Index& other) {
    return select(apply(Op::equal, b_.at(homes, {other}), whole(place)), whole(other), whole(0));
  });
  return {homes, sources};
}

StepBuilder::Choices StepBuilder::route(TensorId x) {
  const DecoderConfig::Experts& all = config_.experts;
  layer("mlp.gate");
  const std::string router = prefix_ + "mlp.gate.weight";
  const TensorId scores = multiply(x, parameters_.matrix(router, all.count, config_.width), router);
  const ops::TopK best =
      ops::top_k(b_, decoder_.renormalises_experts ? scores : ops::softmax(b_, scores, {1}), 1,
                 all.chosen, true);
  return {ops::cast_to(b_, best.positions, DType::i32),
          decoder_.renormalises_experts ? ops::softmax(b_, best.values, {1}) : best.values};
}

TensorId StepBuilder::run_experts(TensorId x, const RowOf& token_of, TensorId experts) {
  const TensorId of_row =
      b_.declare_range(experts, {{0, config_.experts.count - 1}, ValueRange::Example::ascending});
  const TensorId spread = b_.map({b_.shape(of_row)[0], config_.width}, [&](const Indices& at) {
    return b_.at(x, {min(token_of({at[0]}), tokens_ - 1), at[1]});
  });
  const TensorId gate = by_experts("gate_proj", spread, of_row);
  return by_experts("down_proj", gated(gate, by_experts("up_proj", spread, of_row)), of_row);
}

TensorId StepBuilder::combine(TensorId results, const RowOf& home_of, TensorId shares) {
  layer("mlp.combine");
  const Size rows = b_.shape(results)[0];
  return b_.reduce(Reducer::sum, {tokens_, config_.width}, {config_.experts.chosen},
                   [&](const Indices& at, const Indices& over) {
                     const Indices choice{at[0], over[0]};
                     return Builder::Term{b_.at(results, {min(home_of(choice), rows - 1), at[1]}) *
                                          b_.at(shares, choice)};
                   });
}

TensorId StepBuilder::experts(TensorId x) {
  const int64_t each = config_.experts.chosen;
  const Size rows = tokens_ * each;
  const Choices choices = route(x);
  const TensorId chosen = ops::reshape(b_, choices.experts, {rows});
  const std::pair<TensorId, TensorId> sorted = sorting(chosen);
  const auto source_of = [&](const Indices& row) { return b_.lookup(sorted.second, row); };
  const TensorId in_order = b_.map(
      {rows}, [&](const Indices& at) { return b_.at(chosen, {min(source_of(at), rows - 1)}); });
  const TensorId results =
      run_experts(x, [&](const Indices& row) { return source_of(row) / each; }, in_order);
  return combine(
      results, [&](const Indices& at) { return b_.lookup(sorted.first, {(at[0] * each) + at[1]}); },
      choices.shares);
}

void StepBuilder::output_routing(TensorId x) {
  const TensorId normed = before_feed_forward(x);
  const auto [chosen, shares] = route(normed);
  b_.output(x, "next_x");
  b_.output(normed, "normed");
  b_.output(chosen, "chosen");
  b_.output(shares, "shares");
  parameters_.leave_experts(prefix_);
}

std::vector<Graph> StepBuilder::build_experts(size_t first, int64_t most_rows) && {
  std::vector<Graph> graphs;
  for (size_t number = first; number < config_.blocks.size(); ++number) {
    if (!config_.blocks[number].has_experts) continue;
    enter_block(number);
    const TensorId x = add_x();
    const Size rows = b_.symbol("rows", {1, most_rows});
    const TensorId sources = table("sources", {rows}, capacity_.tokens);
    const auto token_of = [&](const Indices& row) { return b_.lookup(sources, row); };
    b_.output(run_experts(x, token_of, b_.input("items", DType::i32, {rows})), "results");
    graphs.push_back(take_graph());
  }
  graphs.push_back(combiner_piece());
  return graphs;
}

Graph StepBuilder::combiner_piece() {
  const int64_t most_rows = capacity_.tokens * config_.experts.chosen;
  layer("mlp.combine");
  tokens_ = b_.symbol("tokens", {1, capacity_.tokens});
  const Shape choices{tokens_, config_.experts.chosen};
  const TensorId results =
      b_.input("results", DType::f32, {b_.symbol("rows", {1, most_rows}), config_.width});
  const TensorId homes = table("homes", choices, most_rows);
  const auto home_of = [&](const Indices& at) { return b_.lookup(homes, at); };
  b_.output(combine(results, home_of, b_.input("shares", DType::f32, choices)), "sums");
  return take_graph();
}

}  // namespace sunward::serve
