#include "sunward/compiler/schedule/simt/flash.h"

#include <algorithm>
#include <cmath>

#include "sunward/compiler/rewrite/value_facts.h"
#include "sunward/compiler/schedule/tiling.h"
#include "sunward/core/base/integers.h"
#include "sunward/core/tile/warpgroup.h"

namespace sunward::simt {
namespace {

using tile::Block;
using tile::Mode;
using tile::Operation;

Expr real(double value) { return constant(DType::f32, value); }

/// If the logit is the product times a number from 0 to 1, which cannot overflow: that number.
std::optional<double> plain_scale(const Expr& logit) {
  if (logit->is_load()) return 1;
  if (!logit->is(Op::mul)) return std::nullopt;
  for (const size_t side : {0, 1}) {
    const Expr& factor = logit->operands[side];
    if (factor->kind == ExprNode::Kind::constant && logit->operands[1 - side]->is_load() &&
        factor->value.real > 0 && factor->value.real <= 1)
      return factor->value.real;
  }
  return std::nullopt;
}

}  // namespace

Expr with_source(const Expr& expr, SourceId source, const Expr& value) {
  return replace_loads(expr,
                       [&](const Expr& read) { return read->source == source ? value : read; });
}

FlashTiles::FlashTiles(const Hardware& hardware, const Multiplier& multiplier,
                       const Attending& work, const Schedule& schedule)
    : is_coarse(multiplier.uses_tensor_cores),
      sharers(multiplier.uses_tensor_cores ? 4
              : hardware.device->is_cpu    ? 1
                                           : 8),
      threads(schedule["queries"] / schedule["thread_rows"] * sharers),
      scores(hardware, multiplier.under(schedule),
             {schedule["queries"], schedule["keys"], schedule["thread_rows"],
              schedule["keys"] / sharers}),
      outputs(scores) {
  using Side = BlockProduct::Side;
  const int64_t columns =
      round_up(largest(work.values.own.extent), scores.is_asynchronous() ? tile::kSwizzledRow : 16);
  outputs = {hardware,
             multiplier.under(schedule),
             {schedule["queries"], columns, schedule["thread_rows"], columns / sharers}};
  const int64_t depth = round_up(largest(work.queries.depth.extent), multiplier.depth_step());
  queries = scores.form(Side::left, work.queries.runs_along_depth(), depth, 1);
  keys = scores.form(Side::right, work.keys.runs_along_depth(), depth, schedule["stages"]);
  values = outputs.form(Side::right, work.values.runs_along_depth(), schedule["keys"],
                        schedule["stages"]);
  if (size_of(multiplier.operands) == 4)
    weights = outputs.form(Side::left, true, schedule["keys"], 1);
}

bool FlashTiles::fits(const DeviceLimits& device) const {
  const int64_t for_joins = 4 * threads;
  const int64_t bytes =
      queries.bytes() + keys.bytes() + values.bytes() + (weights ? weights->bytes() : 0);
  return allows_threads(device, threads) && bytes + for_joins <= device.shared_bytes;
}

std::vector<Schedule> flash_schedules(const Hardware& hardware, const Multiplier& multiplier,
                                      const Attending& work) {
  const DeviceLimits& device = *hardware.device;
  const bool is_wide = largest(work.values.own.extent) > 64;
  std::vector<Schedule> found;
  // Queries, rows for each thread, and keys.
  using Shapes = std::vector<std::array<int64_t, 3>>;
  const auto add = [&](const Shapes& shapes, const Dims& depths, const Schedule& rest) {
    for (const auto& [queries, thread_rows, keys] : shapes) {
      for (const int64_t stages : depths) {
        const Schedule own = rest.with("queries", queries).with("thread_rows", thread_rows);
        const Schedule whole = own.with("keys", keys).with("stages", stages);
        if (std::ranges::count(found, whole) == 0) found.push_back(whole);
      }
    }
  };
  if (multiplier.suits_warpgroups(device)) {
    // Narrow heads leave registers for more keys at a time, which was a tenth faster on an H100.
    if (!is_wide) add({{128, 2, 128}}, {3}, {{{"warpgroups", 1}}});
    add({{128, 2, 64}, {128, 2, 128}, {64, 2, 64}, {64, 2, 128}, {256, 2, 64}}, {2, 3},
        {{{"warpgroups", 1}}});
    if (!is_wide) add({{128, 4, 64}, {256, 4, 64}, {256, 2, 128}}, {2, 3}, {{{"warpgroups", 1}}});
  }
  Shapes shapes{
      {64, 4, is_wide ? 32 : 64}, {32, 2, 64}, {32, 2, 32}, {16, 2, 32}, {16, 2, 16}, {8, 2, 16}};
  if (device.is_cpu) shapes = {{64, 4, 24}, {64, 2, 32}, {16, 4, 24}, {4, 2, 16}};
  if (multiplier.uses_tensor_cores) {
    shapes = {{128, 2, 64}, {64, 2, 64}, {64, 2, 32}, {32, 2, 32}, {16, 2, 16}};
    if (!is_wide && multiplier.operands != DType::f32) shapes.insert(shapes.begin(), {128, 4, 32});
  }
  add(shapes, device.has_async_copies ? Dims{2, 1} : Dims{1}, {});
  std::erase_if(found, [&](const Schedule& schedule) {
    return !FlashTiles(hardware, multiplier, work, schedule).fits(device);
  });
  return found;
}

class Flash::Pass {
 public:
  Pass(const Flash& flash, const Attending& work)
      : flash_(flash),
        builder_(flash.builder_),
        hardware_(flash.hardware_),
        tiles_(flash.tiles_),
        work_(work),
        scale_(tiles_.is_coarse ? plain_scale(work.logit) : std::nullopt) {}

  Sums add_to(Block& body) {
    mixed_ = tiles_.outputs.new_sums(builder_, body, "mixed", DType::f32);
    top_ = new_row_values(body, "top", real(-INFINITY));
    total_ = new_row_values(body, "total", real(0));
    if (work_.hides_values) spoilt_ = new_value(body, "spoilt", real(0));
    body.emplace_back(flash_.queries_.fill(hardware_, 0, work_.queries, work_.first_query, 0));
    const int64_t count = tiles_.keys.own;
    const auto fetch = [&](const Index& block, const Index& slot) {
      return Block{flash_.keys_.fill(hardware_, slot, work_.keys, block * count, 0),
                   flash_.values_.fill(hardware_, slot, work_.values, 0, block * count)};
    };
    append(body, pipeline(*hardware_.device, work_.begin / count, ceil_quotient(work_.end, count),
                          tiles_.keys.slots, fetch, std::bind_front(&Pass::one_block, this)));
    if (scale_) body.emplace_back(for_rows(top_, top_ * real(*scale_)));
    if (work_.hides_values) append(body, add_values_not_finite());
    append(body, join_rows(Reducer::sum, total_));
    return {top_, total_, mixed_};
  }

 private:
  Axis own_row() const { return tiles_.scores.own_row(); }
  Operation for_rows(const Expr& target, const Expr& value) const {
    return {.axes = {{own_row(), Mode::unrolled}}, .target = target, .value = value};
  }

  Expr new_value(Block& block, const std::string& name, const Expr& value) {
    Expr element =
        builder_.at(builder_.allocate(block, name, value.type(), {1}, tile::Scope::registers), {0});
    block.emplace_back(tile::store(element, value));
    return element;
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

  Block one_block(const Index& block, const Index& slot, Block fetch) {
    const bool fetches_meanwhile = tiles_.scores.is_asynchronous();
    Block code = fetches_meanwhile ? Block() : std::exchange(fetch, {});
    const Expr scores = tiles_.scores.new_sums(builder_, code, "scores", DType::f32);
    append(code, tiles_.scores.multiply(builder_, scores, flash_.queries_, 0, flash_.keys_, slot));
    append(code, std::move(fetch));
    append(code, to_logits(scores, block * tiles_.keys.own, slot));
    append(code, to_weights(scores));
    append(code, mix(scores, slot));
    return code;
  }

  /// With a plain scale, scores stay as they are, and `power` applies it.
  Block to_logits(const Expr& scores, const Index& first_key, const Index& slot) {
    const Axis& rows = work_.queries.own;
    const Axis& keys = work_.keys.own;
    const Indices place{work_.first_query + tiles_.scores.row(),
                        first_key + tiles_.scores.column()};
    const Substitution position = assign({rows, keys}, place);
    const Expr logit = scale_ ? scores : substitute(work_.logit, position);
    const Predicate has_row =
        loads_in(logit).size() > 1 ? Predicate::below(place[0], rows.extent) : Predicate();
    const auto where = [&](const Predicate& live) {
      const Expr own = scale_ ? select(test(live), scores, real(-INFINITY))
                              : guarded(live, logit, real(-INFINITY));
      const Expr value = with_source(own, Attending::kProduct, scores);
      return value == scores ? Block() : Block{tiles_.scores.map(scores, value)};
    };
    Block masked =
        where(has_row & Predicate::below(place[1], keys.extent) & work_.live.substitute(position));
    if (work_.hides_values) append(masked, clear_values_not_finite(slot));
    // A compiler for CPUs cannot run threads in a loop past a barrier in a branch.
    if (hardware_.device->is_cpu) return masked;
    const int64_t count = tiles_.keys.own;
    const Predicate is_whole =
        Predicate::below(first_key + (count - 1), keys.extent) & work_.sees_all(first_key, count);
    if (is_whole.always()) return where(has_row);
    return is_whole.never() ? masked : Block{tile::If{is_whole, where(has_row), masked}};
  }

  /// exp(logit - base), from the difference of what `to_logits` leaves.
  Expr power(const Expr& difference) const {
    return apply(Op::exp, scale_ ? difference * real(*scale_) : difference);
  }

  /// Turns logits into exp(logit - top) for the new top, and scales the earlier sums to that.
  Block to_weights(const Expr& scores) {
    Block block;
    const Expr top = new_row_values(block, "new_top", top_);
    block.emplace_back(over_scores(Reducer::max, top, scores));
    append(block, join_rows(Reducer::max, top));
    const Expr base = new_base(block, top);
    const Expr factor = new_row_values(block, "factor", power(top_ - base));
    append(block, {for_rows(top_, top), for_rows(total_, total_ * factor),
                   tiles_.scores.map(scores, power(scores - base)),
                   over_scores(Reducer::sum, total_, scores),
                   tiles_.outputs.map(mixed_, mixed_ * factor)});
    return block;
  }

  Block mix(const Expr& weights, const Index& slot) {
    const std::optional<SharedTile>& shared = flash_.weights_;
    if (!shared) return tiles_.outputs.multiply(builder_, mixed_, weights, flash_.values_, slot);
    Block block{
        tiles_.scores.map(shared->at(0, tiles_.scores.row(), tiles_.scores.column()), weights)};
    if (tiles_.sharers > 1) block.emplace_back(barrier());
    append(block, tiles_.outputs.multiply(builder_, mixed_, *shared, 0, flash_.values_, slot));
    return block;
  }

  /// A tile multiplies hidden values by zero, so it must have none that is infinite or NaN.
  Block clear_values_not_finite(const Index& slot) {
    const TileForm& form = tiles_.values;
    const int64_t row = form.depth_innermost ? form.depth : form.own;
    const Axis lane{"n", dividing_lanes(row, tile::kDeviceAlignment / size_of(form.type))};
    const int64_t runs = form.own * form.depth / lane.extent.value();
    Block block = loop("turn", 0, ceil_div(runs, tiles_.threads), [&](const Index& turn) {
      const Index run = (turn * tiles_.threads) + tile::thread_of(tiles_.threads);
      const Index place = (run * lane.extent) + lane.index();
      const Expr stored = form.depth_innermost ? flash_.values_.at(slot, place / row, place % row)
                                               : flash_.values_.at(slot, place % row, place / row);
      Block code;
      const Expr own = builder_.at(
          builder_.allocate(code, "own", DType::f32, {lane.extent}, tile::Scope::registers),
          {lane.index()});
      append(
          code,
          {Operation{.axes = vectorised({lane}), .target = own, .value = cast(stored, DType::f32)},
           Operation{.reduce_axes = {{lane, Mode::unrolled}},
                     .reducer = Reducer::max,
                     .target = spoilt_,
                     .value = select(is_finite(own), real(0), real(1))},
           Operation{.axes = vectorised({lane}),
                     .target = stored,
                     .value = cast(finite_or_zero(own), form.type)}});
      return only_if(Predicate::below(run, runs), code);
    });
    block.emplace_back(barrier());
    return block;
  }

  /// Adds those values where they are live, straight from main memory. Lowering skips it if there
  /// were none.
  Block add_values_not_finite() {
    Block block{join(Reducer::max, spoilt_, tiles_.threads)};
    const Expr flag = new_value(block, "was_spoilt", apply(Op::less, real(0), spoilt_));
    tile::For keys{"key", work_.begin, work_.end};
    const Index row = work_.first_query + tiles_.outputs.row();
    const Index column = tiles_.outputs.column();
    const Substitution place =
        assign({work_.queries.own, work_.keys.own, work_.values.own}, {row, keys.index(), column});
    const Predicate seen =
        Predicate::below(row, work_.queries.own.extent) & work_.live.substitute(place);
    const Expr weight = weigh_one_key(keys.body, place, seen);
    const Expr value =
        read(work_.values.element, place, seen & Predicate::below(column, work_.values.own.extent));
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
        joined_by(Reducer::sum, score,
                  read(work_.queries.element, place, seen) * read(work_.keys.element, place));
    product.reduce_axes = {{work_.queries.depth, Mode::serial}};
    block.emplace_back(product);
    const Expr logit = with_source(guarded(seen, substitute(work_.logit, place), real(-INFINITY)),
                                   Attending::kProduct, score);
    const Expr base = new_base(block, top_);
    return new_row_values(block, "weight", apply(Op::exp, logit - base));
  }

  const Flash& flash_;
  KernelBuilder& builder_;
  const Hardware& hardware_;
  const FlashTiles& tiles_;
  const Attending& work_;
  std::optional<double> scale_;
  Expr mixed_;
  Expr top_;
  Expr total_;   ///< Of the thread's own keys, until the end.
  Expr spoilt_;  ///< 1 once the thread has cleared a value.
};

Flash::Flash(KernelBuilder& builder, const Hardware& hardware, const FlashTiles& tiles,
             Block& block)
    : builder_(builder),
      hardware_(hardware),
      tiles_(tiles),
      queries_(builder, block, "queries", tiles.queries),
      keys_(builder, block, "keys", tiles.keys),
      values_(builder, block, "values", tiles.values) {
  if (tiles.weights) weights_.emplace(builder, block, "weights", *tiles.weights);
}

Flash::Sums Flash::attend(const Attending& work, Block& block) {
  return Pass(*this, work).add_to(block);
}

}  // namespace sunward::simt
