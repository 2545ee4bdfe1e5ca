// Flash attention. A task keeps `queries` rows in shared memory, and `keys` keys and values at a
// time pass by them, in a pipeline of `stages`. Each thread has `thread_rows` rows of scores and of
// outputs, with their running maxima and totals. Blocks of keys that a mask hides are skipped.

#include <algorithm>
#include <cmath>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/softmax_attention.h"
#include "sunward/compiler/rewrite/value_facts.h"
#include "sunward/compiler/schedule/simt/block_product.h"
#include "sunward/compiler/schedule/simt/families.h"
#include "sunward/core/base/integers.h"

namespace sunward::simt::attention {
namespace {

using tile::Block;
using tile::Mode;
using tile::Operation;
using Side = BlockProduct::Side;

/// The formulas over the kernel's buffers, with the map after them.
struct Formulas {
  SoftmaxAttention form;
  Expr target;
  Multiplier multiplier;

  Matrix queries() const { return {form.query, form.queries, form.depth}; }
  Matrix keys() const { return {form.key, form.keys, form.depth}; }
  Matrix values() const {
    return {form.is_spoilt ? finite_or_zero(form.value) : form.value, form.columns, form.keys};
  }
};

Formulas bind_formulas(KernelBuilder& builder, const Problem& problem) {
  const Graph& graph = problem.plan.graph;
  std::vector<Node> nodes;
  for (const Stage& stage : problem.group.stages) nodes.push_back(stage.node);
  const Node writer = nodes.back();
  if (writer.is_map()) nodes.pop_back();
  const Node& last = nodes.back();
  Formulas formulas{find_softmax_attention(graph, nodes).value()};
  SoftmaxAttention& form = formulas.form;
  for (Expr* expr : {&form.query, &form.key, &form.value, &form.logit, &form.result}) {
    *expr = replace_loads(
        *expr, [&](const Expr& read) { return read->source < 0 ? read : builder.bind_load(read); });
  }
  if (form.is_spoilt) form.is_spoilt = builder.bind(*form.is_spoilt);
  for (Expr* operand : {&form.query, &form.key, &form.value}) *operand = unwidened(*operand);
  form.result = cast(form.result, last.body.type());
  formulas.target = builder.output_of(writer);
  if (writer.is_map()) {
    const Substitution position = assign(
        writer.axes, invert_access(graph, writer, last.output, indices_of(last.axes)).value());
    builder.place(last.output, [result = form.result](const Indices&) { return result; });
    form.result = builder.bind(substitute(writer.body, position));
    formulas.target = substitute(formulas.target, position);
  }
  DeviceLimits device = *problem.hardware.device;
  // Tensor cores round the weights, which only a result that is as coarse does not show.
  device.has_tensor_cores &= device.allows_tf32 || is_short_float(formulas.target.type());
  formulas.multiplier = choose_multiplier(device, {form.query, form.key, form.value});
  return formulas;
}

/// The two products of one schedule, and their tiles.
struct Tiles {
  Tiles(const Hardware& hardware, const Formulas& formulas, const Schedule& schedule)
      : sharers(formulas.multiplier.uses_tensor_cores ? 4
                : hardware.device->is_cpu             ? 1
                                                      : 8),
        threads(schedule["queries"] / schedule["thread_rows"] * sharers),
        scores(product(hardware, formulas, schedule, schedule["keys"])),
        outputs(product(hardware, formulas, schedule,
                        round_up(largest(formulas.form.columns.extent), 16))) {
    const int64_t depth =
        round_up(largest(formulas.form.depth.extent), formulas.multiplier.depth_step());
    queries = scores.form(Side::left, formulas.queries().runs_along_depth(), depth, 1);
    keys = scores.form(Side::right, formulas.keys().runs_along_depth(), depth, schedule["stages"]);
    values = outputs.form(Side::right, formulas.values().runs_along_depth(), schedule["keys"],
                          schedule["stages"]);
    if (size_of(formulas.multiplier.operands) == 4)
      weights = outputs.form(Side::left, true, schedule["keys"], 1);
  }

  BlockProduct product(const Hardware& hardware, const Formulas& formulas, const Schedule& schedule,
                       int64_t columns) const {
    return {hardware,
            formulas.multiplier,
            {schedule["queries"], columns, schedule["thread_rows"], columns / sharers}};
  }
  /// With what joins may need.
  int64_t bytes() const {
    return queries.bytes() + keys.bytes() + values.bytes() + (weights ? weights->bytes() : 0) +
           (4 * threads);
  }

  int64_t sharers;
  int64_t threads;
  BlockProduct scores;
  BlockProduct outputs;
  TileForm queries;
  TileForm keys;
  TileForm values;
  std::optional<TileForm> weights;  ///< Unless they stay in registers.
};

Expr with_source(const Expr& expr, SourceId source, const Expr& value) {
  return replace_loads(expr,
                       [&](const Expr& read) { return read->source == source ? value : read; });
}

class AttentionKernel {
 public:
  AttentionKernel(const Problem& problem, const Schedule& schedule)
      : hardware_(problem.hardware),
        builder_(problem),
        formulas_(bind_formulas(builder_, problem)),
        form_(formulas_.form),
        tiles_(hardware_, formulas_, schedule),
        query_tile_{"query_tile", ceil_quotient(form_.queries.extent, tiles_.queries.own)},
        // Under a causal mask the last queries have most to do, so they start first.
        first_query_((query_tile_.extent - 1 - query_tile_.index()) * tiles_.queries.own) {}

  ScheduledKernel build() {
    Block body;
    const SharedTile queries(builder_, body, "queries", tiles_.queries);
    const SharedTile keys(builder_, body, "keys", tiles_.keys);
    const SharedTile values(builder_, body, "values", tiles_.values);
    if (tiles_.weights) weights_.emplace(builder_, body, "weights", *tiles_.weights);
    mixed_ = tiles_.outputs.new_sums(builder_, body, "mixed", DType::f32);
    top_ = new_row_values(body, "top", real(-INFINITY));
    total_ = new_row_values(body, "total", real(0));
    const auto [first, end] = live_blocks();
    body.emplace_back(queries.fill(hardware_, 0, formulas_.queries(), first_query_, 0));

    const auto fetch = [&](const Index& block, const Index& slot) {
      const Index key = block * tiles_.keys.own;
      return Block{keys.fill(hardware_, slot, formulas_.keys(), key, 0),
                   values.fill(hardware_, slot, formulas_.values(), 0, key)};
    };
    const auto use = [&](const Index& block, const Index& slot) {
      Block code;
      const Expr scores = tiles_.scores.new_sums(builder_, code, "scores", DType::f32);
      append(code, tiles_.scores.multiply(builder_, scores, queries, 0, keys, slot));
      append(code, to_weights(scores, block * tiles_.keys.own));
      append(code, mix(scores, values, slot));
      return code;
    };
    append(body, pipeline(*hardware_.device, first, end, tiles_.keys.slots, fetch, use));
    if (form_.is_spoilt) append(body, add_values_not_finite());
    append(body, join_rows(Reducer::sum, total_));
    append(body, write());
    Axes grid = form_.batch;
    grid.push_back(query_tile_);
    return finish(builder_, grid, tiles_.threads, std::move(body));
  }

 private:
  static Expr real(double value) { return constant(DType::f32, value); }
  Axis own_row() const { return tiles_.scores.own_row(); }
  Operation for_rows(const Expr& target, const Expr& value) const {
    return {.axes = {{own_row(), Mode::unrolled}}, .target = target, .value = value};
  }

  Expr new_row_values(Block& block, const std::string& name, const Expr& value) {
    Expr element = builder_.at(
        builder_.allocate(block, name, DType::f32, {own_row().extent}, tile::Scope::registers),
        {own_row().index()});
    block.emplace_back(for_rows(element, value));
    return element;
  }

  /// What logits are taken from. A row that has seen no key must not subtract infinity from itself.
  Expr new_base(Block& block, const Expr& top) {
    const Expr is_empty = apply(Op::equal, top, real(-INFINITY));
    return new_row_values(block, "base", select(is_empty, real(0), top));
  }

  Operation joined_by(Reducer reducer, const Expr& target, const Expr& value) const {
    Operation reduce = for_rows(target, value);
    reduce.reducer = reducer;
    return reduce;
  }

  Operation over_scores(Reducer reducer, const Expr& target, const Expr& scores) const {
    Operation reduce = joined_by(reducer, target, scores);
    reduce.reduce_axes = {{tiles_.scores.run(), Mode::unrolled},
                          {tiles_.scores.lane(), Mode::unrolled}};
    return reduce;
  }

  Block join_rows(Reducer reducer, const Expr& element) const {
    return unrolled(own_row(), {join(reducer, element, tiles_.sharers)});
  }

  /// From the first block of keys that some query of the task sees, to below the last.
  std::pair<Index, Index> live_blocks() const {
    Index first = 0;
    Index end = form_.keys.extent;
    for (const Index& margin : form_.live.non_negatives()) {
      const auto by_query = margin.stride_of(form_.queries.name);
      const auto by_key = margin.stride_of(form_.keys.name);
      if (!by_query) continue;
      const Index widest = *by_query > 0 ? first_query_ + (tiles_.queries.own - 1) : first_query_;
      const Index at_first_key =
          margin.substitute({{form_.queries.name, widest}, {form_.keys.name, 0}});
      if (by_key == 1) first = max(first, -at_first_key);
      if (by_key == -1) end = min(end, at_first_key + 1);
    }
    return {first / tiles_.keys.own, ceil_quotient(end, tiles_.keys.own)};
  }

  /// Turns scores into exp(logit - top) for the new top, and scales the earlier sums to that.
  Block to_weights(const Expr& scores, const Index& first_key) {
    const Indices place{first_query_ + tiles_.scores.row(), first_key + tiles_.scores.column()};
    Predicate inside = Predicate::below(place[1], form_.keys.extent);
    if (loads_in(form_.logit).size() > 1)
      inside = inside & Predicate::below(place[0], form_.queries.extent);
    const Expr logit =
        guarded(inside, substitute(form_.logit, assign({form_.queries, form_.keys}, place)),
                real(-INFINITY));
    Block block{tiles_.scores.map(scores, with_source(logit, SoftmaxAttention::kProduct, scores))};
    const Expr top = new_row_values(block, "new_top", top_);
    block.emplace_back(over_scores(Reducer::max, top, scores));
    append(block, join_rows(Reducer::max, top));
    const Expr base = new_base(block, top);
    const Expr factor = new_row_values(block, "factor", apply(Op::exp, top_ - base));
    append(block, {for_rows(top_, top), for_rows(total_, total_ * factor),
                   tiles_.scores.map(scores, apply(Op::exp, scores - base)),
                   over_scores(Reducer::sum, total_, scores),
                   tiles_.outputs.map(mixed_, mixed_ * factor)});
    return block;
  }

  Block mix(const Expr& weights, const SharedTile& values, const Index& slot) {
    if (!weights_) return tiles_.outputs.multiply(builder_, mixed_, weights, values, slot);
    Block block{
        tiles_.scores.map(weights_->at(0, tiles_.scores.row(), tiles_.scores.column()), weights)};
    if (tiles_.sharers > 1) block.emplace_back(barrier());
    append(block, tiles_.outputs.multiply(builder_, mixed_, *weights_, 0, values, slot));
    return block;
  }

  /// Tiles multiply hidden values by zero, so they got zeros for those that are not finite. This
  /// adds them where they are live, straight from main memory. Lowering skips it if there are none.
  Block add_values_not_finite() {
    Block block;
    const Expr flag = builder_.at(
        builder_.allocate(block, "spoilt", DType::boolean, {1}, tile::Scope::registers), {0});
    block.emplace_back(tile::store(flag, *form_.is_spoilt));
    tile::For keys{"key", 0, form_.keys.extent};
    const Index row = first_query_ + tiles_.outputs.row();
    const Index column = tiles_.outputs.column();
    const Substitution place =
        assign({form_.queries, form_.keys, form_.columns}, {row, keys.index(), column});
    const Predicate seen =
        Predicate::below(row, form_.queries.extent) & form_.live.substitute(place);
    const Expr weight = weigh_one_key(keys.body, place, seen);
    const Expr value =
        read(form_.value, place, seen & Predicate::below(column, form_.columns.extent));
    const Expr mixed = select(is_finite(value), mixed_, mixed_ + (weight * value));
    keys.body.emplace_back(tiles_.outputs.map(mixed_, select(flag, mixed, mixed_)));
    block.emplace_back(keys);
    return block;
  }

  static Expr read(const Expr& operand, const Substitution& place, const Predicate& where = {}) {
    return guarded(where, cast(substitute(operand, place), DType::f32), real(0));
  }

  /// exp(logit - top) for each of the thread's rows.
  Expr weigh_one_key(Block& block, const Substitution& place, const Predicate& seen) {
    const Expr score = new_row_values(block, "score", real(0));
    Operation product =
        joined_by(Reducer::sum, score, read(form_.query, place, seen) * read(form_.key, place));
    product.reduce_axes = {{form_.depth, Mode::serial}};
    block.emplace_back(product);
    const Expr logit = with_source(guarded(seen, substitute(form_.logit, place), real(-INFINITY)),
                                   SoftmaxAttention::kProduct, score);
    const Expr base = new_base(block, top_);
    return new_row_values(block, "weight", apply(Op::exp, logit - base));
  }

  Block write() const {
    const Indices place{first_query_ + tiles_.outputs.row(), tiles_.outputs.column()};
    const Substitution position = assign({form_.queries, form_.columns}, place);
    Expr result = with_source(substitute(form_.result, position), SoftmaxAttention::kMixed, mixed_);
    result = with_source(with_source(result, SoftmaxAttention::kTop, top_),
                         SoftmaxAttention::kTotal, total_);
    return tiles_.outputs.write(substitute(formulas_.target, position), result, place,
                                {form_.queries.extent, form_.columns.extent});
  }

  const Hardware& hardware_;
  KernelBuilder builder_;
  Formulas formulas_;
  const SoftmaxAttention& form_;
  Tiles tiles_;
  Axis query_tile_;
  Index first_query_;
  std::optional<SharedTile> weights_;
  Expr mixed_;
  Expr top_;
  Expr total_;  ///< Of the thread's own keys, until the end.
};

/// Those that the device can run, the most promising first.
std::vector<Schedule> candidates(const Problem& problem) {
  const DeviceLimits& device = *problem.hardware.device;
  KernelBuilder builder(problem);
  const Formulas formulas = bind_formulas(builder, problem);
  const SoftmaxAttention& form = formulas.form;
  const bool is_wide = largest(form.columns.extent) > 64;
  // Queries, rows for each thread, and keys.
  std::vector<std::array<int64_t, 3>> shapes{
      {64, 4, is_wide ? 32 : 64}, {32, 2, 64}, {32, 2, 32}, {16, 2, 32}, {16, 2, 16}, {8, 2, 16}};
  if (device.is_cpu) shapes = {{64, 4, 24}, {64, 2, 32}, {16, 4, 24}, {4, 2, 16}};
  if (formulas.multiplier.uses_tensor_cores) {
    shapes = {{128, 2, 64}, {64, 2, 64}, {64, 2, 32}, {32, 2, 32}, {16, 2, 16}};
    if (!is_wide && formulas.multiplier.operands != DType::f32)
      shapes.insert(shapes.begin(), {128, 4, 32});
  }
  std::vector<Schedule> found;
  for (const auto& [queries, thread_rows, keys] : shapes) {
    for (int64_t stages = device.has_async_copies ? 2 : 1; stages >= 1; --stages) {
      const Schedule schedule{
          {{"queries", queries}, {"thread_rows", thread_rows}, {"keys", keys}, {"stages", stages}}};
      const Tiles tiles(problem.hardware, formulas, schedule);
      if (allows_threads(device, tiles.threads) && tiles.bytes() <= device.shared_bytes)
        found.push_back(schedule);
    }
  }
  const int64_t queries = largest(form.queries.extent);
  std::ranges::stable_partition(found, [&](const Schedule& schedule) {
    const int64_t tasks = point_count(form.batch) * ceil_div(queries, schedule["queries"]);
    return schedule["queries"] <= 32 ||
           (tasks >= device.units && schedule["queries"] < 2 * queries);
  });
  return found;
}

Schedule initial(const Problem& problem) { return candidates(problem).at(0); }
std::vector<Schedule> vary(const Problem& problem, const Schedule& /*current*/) {
  return candidates(problem);
}
ScheduledKernel build(const Problem& problem, const Schedule& schedule) {
  return AttentionKernel(problem, schedule).build();
}

}  // namespace

FamilySchedules schedules() { return {initial, vary, build}; }

}  // namespace sunward::simt::attention
