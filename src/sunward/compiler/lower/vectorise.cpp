#include <algorithm>
#include <numeric>
#include <set>

#include "sunward/compiler/lower/loops.h"
#include "sunward/compiler/lower/lower.h"
#include "sunward/core/tile/dot_product.h"

namespace sunward::tile {
namespace {

using Hints = std::vector<Expr>;

/// Independent chains of a reduction along vectors, to hide the latency of each step.
constexpr int64_t kAccumulators = 4;

/// `target = value` for `count` elements of `axis`, from `start`.
Operation on_lanes(const Expr& target, const Expr& value, const Axis& axis, const Index& start,
                   const Size& count) {
  const Axis lane{"lane", count};
  const Substitution position{{axis.name, start + lane.index()}};
  Operation operation = store(substitute(target, position), substitute(value, position));
  if (largest(count) > 1) operation.axes = {{lane, Mode::vector}};
  return operation;
}

/// Writes out the terms of a last `dot` axis as one sum, which printers know. Any other such axis
/// is a plain loop.
void sum_along_dot(Operation& operation) {
  constexpr int64_t kMostTerms = 4;
  if (!sums_along_dot(operation)) return;
  const Axis axis = operation.reduce_axes.back().axis;
  const auto moves = [&](const Expr& hint) { return uses(hint, axis.name); };
  if (operation.domain.uses(axis.name) || axis.extent == 0 || axis.extent.value() > kMostTerms ||
      std::ranges::any_of(operation.prefetches, moves)) {
    return;
  }
  Expr sum = substitute(operation.value, {{axis.name, 0}});
  for (int64_t place = 1; place < axis.extent.value(); ++place)
    sum = sum + substitute(operation.value, {{axis.name, place}});
  operation.value = sum;
  operation.reduce_axes.pop_back();
}

class Vectoriser {
 public:
  Vectoriser(Kernel& kernel, int64_t lanes, bool keeps_matrices)
      : kernel_(kernel), lanes_(lanes), keeps_matrices_(keeps_matrices) {}

  Block expand(Block block) {
    Block result;
    for (Statement& statement : block) {
      if (auto* operation = std::get_if<Operation>(&statement)) {
        append(result, expand(std::move(*operation)));
        continue;
      }
      if (auto* loop = std::get_if<For>(&statement)) loop->body = expand(std::move(loop->body));
      if (auto* branch = std::get_if<If>(&statement)) {
        branch->then = expand(std::move(branch->then));
        branch->otherwise = expand(std::move(branch->otherwise));
      }
      result.push_back(std::move(statement));
    }
    return result;
  }

 private:
  Block expand(Operation operation) {
    if (keeps_matrices_ && find_matrix_product(kernel_, operation)) return {operation};
    if (const Axis* along = vector_axis(operation.reduce_axes)) {
      return reduce_along_lanes(operation, *along);
    }
    sum_along_dot(operation);
    const Axis* across = vector_axis(operation.axes);
    Expr value = operation.value;
    if (across != nullptr) {
      const Expr unchanged = operation.reducer ? reduction_identity(operation) : operation.target;
      value = guarded(take_conditions(operation.domain, across->name), value, unchanged);
    }
    if (operation.reducer) value = apply(combiner_of(*operation.reducer), operation.target, value);
    TileAxes loops = operation.reduce_axes;
    std::ranges::copy(without_vector(operation.axes), std::back_inserter(loops));
    Block stores = across != nullptr ? map_across_lanes(operation.target, value, *across,
                                                        take_hints(operation, *across))
                                     : Block{store(operation.target, value)};
    for_each_statement(stores, [&](Statement& statement) {
      if (auto* part = std::get_if<Operation>(&statement))
        part->asynchronous = operation.asynchronous;
    });
    return nest_loops(loops, operation.domain, operation.prefetches, std::move(stores));
  }

  /// Removes the prefetches that move along `axis`, and gives them.
  static Hints take_hints(Operation& operation, const Axis& axis) {
    const auto moving = std::ranges::stable_partition(
        operation.prefetches, [&](const Expr& hint) { return !uses(hint, axis.name); });
    Hints hints(moving.begin(), moving.end());
    operation.prefetches.erase(moving.begin(), moving.end());
    return hints;
  }

  Block whole_vector(const Expr& target, const Expr& value, const Axis& axis, const Index& start,
                     const Hints& hints) const {
    Block block;
    for (const Expr& hint : hints)
      block.emplace_back(Prefetch{substitute(hint, {{axis.name, start}})});
    block.emplace_back(on_lanes(target, value, axis, start, lanes_));
    return block;
  }

  struct Periods {
    int64_t start;
    Size count;
    int64_t vectors;  ///< In each, unrolled.
  };

  For in_periods(const Expr& target, const Expr& value, const Axis& axis, const Hints& hints,
                 const Periods& periods) const {
    For turn{"period", 0, periods.count};
    For loop{"vec", 0, periods.vectors, true};
    const Index vector = (turn.index() * periods.vectors) + loop.index();
    loop.body = whole_vector(target, value, axis, periods.start + (vector * lanes_), hints);
    turn.body = {std::move(loop)};
    return turn;
  }

  bool touches_registers(const Expr& expr) const {
    return std::ranges::any_of(loads_in(expr), [&](const Expr& read) {
      return kernel_.buffers[read->source].scope == Scope::registers;
    });
  }

  /// For an extent that is known only at run time. Registers need a statement each.
  Block map_across_varying(const Expr& target, const Expr& value, const Axis& axis,
                           bool in_registers, const Hints& hints) const {
    Block block;
    const auto add_part = [&](const Index& start, const Size& count) {
      append(block,
             only_if(Predicate::at_least(count, 1), {on_lanes(target, value, axis, start, count)}));
    };
    if (in_registers) {
      for (int64_t start = 0; start < largest(axis.extent); start += lanes_)
        add_part(start, min(axis.extent - start, lanes_));
      return block;
    }
    Size done = 0;
    if (!slow_steps(value).empty() && largest(axis.extent) >= 2 * kOverlapped * lanes_) {
      const Size turns = axis.extent / (kOverlapped * lanes_);
      block.emplace_back(in_periods(target, value, axis, hints, {0, turns, kOverlapped}));
      done = turns * kOverlapped;
    }
    For loop{"vec", done, axis.extent / lanes_};
    loop.body = whole_vector(target, value, axis, loop.index() * lanes_, hints);
    block.emplace_back(std::move(loop));
    add_part(axis.extent / lanes_ * lanes_, axis.extent % lanes_);
    return block;
  }

  /// After how many vectors the divisions of `axis` in loads repeat, if that is soon. Unrolled so
  /// far, each vector's lanes lie at known offsets, as in a transposed convolution of stride 3.
  int64_t vectors_in_period(const Expr& value, const Axis& axis) const {
    constexpr int64_t kLongest = 7;
    int64_t period = lanes_;
    for (const Expr& read : loads_in(value)) {
      for (const Index& index : read->indices) {
        index.for_each_atom([&](const Atom& atom) {
          if (atom.kind == Atom::Kind::quotient && atom.right.is_constant() &&
              atom.right.value() <= kLongest && atom.left.uses(axis.name)) {
            period = std::lcm(period, atom.right.value());
          }
        });
      }
    }
    return period <= kLongest * lanes_ ? period / lanes_ : 1;
  }

  /// Whole vectors and then the rest, for each stretch in which no guard changes.
  Block map_across_lanes(const Expr& target, const Expr& value, const Axis& axis,
                         const Hints& hints = {}) const {
    const bool in_registers = touches_registers(target) || touches_registers(value);
    if (!axis.extent.is_constant())
      return map_across_varying(target, value, axis, in_registers, hints);
    const std::set<int64_t> points =
        in_registers ? std::set<int64_t>{0, axis.extent.value()} : breakpoints({value}, axis);
    int64_t period = in_registers ? 1 : vectors_in_period(value, axis);
    if (!in_registers && period == 1 && !slow_steps(value).empty()) period = kOverlapped;
    Block block;
    int64_t start = 0;
    for (const int64_t end : points) {
      if (const int64_t turns = (end - start) / (period * lanes_); period > 1 && turns > 0) {
        block.emplace_back(in_periods(target, value, axis, hints, {start, turns, period}));
        start += turns * period * lanes_;
      }
      const int64_t whole = (end - start) / lanes_;
      if (whole > 0) {
        For loop{"vec", 0, whole, in_registers || whole == 1 || whole < period};
        loop.body = whole_vector(target, value, axis, start + (loop.index() * lanes_), hints);
        block.emplace_back(std::move(loop));
      }
      const int64_t rest = (end - start) % lanes_;
      if (rest > 0) block.emplace_back(on_lanes(target, value, axis, end - rest, rest));
      start = end;
    }
    return block;
  }

  /// Sums into a few vectors of partial results, joins those, and only then crosses lanes.
  Block reduce_along_lanes(Operation operation, const Axis& axis) {
    const Size& extent = axis.extent;
    const int64_t chains = std::clamp<int64_t>(largest(extent) / lanes_, 1, kAccumulators);
    const Axis slot{"slot", std::min(largest(extent), chains * lanes_)};
    const int64_t width = slot.extent.value();
    const Op combiner = combiner_of(operation.reducer.value());
    const auto buffer = static_cast<BufferId>(kernel_.buffers.size());
    kernel_.buffers.push_back(
        {"lanes" + std::to_string(buffer), operation.value.type(), {width}, Scope::registers});
    const auto partial = [&](const Index& at) {
      return load(buffer, operation.value.type(), {at});
    };
    const Expr term = guarded(take_conditions(operation.domain, axis.name), operation.value,
                              reduction_identity(operation));
    const Hints hints = take_hints(operation, axis);
    const auto accumulate = [&](const Index& start, const Size& count) {
      const Axis own{slot.name, count};
      const Substitution position{{axis.name, start + own.index()}};
      Hints own_hints = hints;
      for (Expr& hint : own_hints) hint = substitute(hint, position);
      const Expr sum = partial(own.index());
      return map_across_lanes(sum, apply(combiner, sum, substitute(term, position)), own,
                              own_hints);
    };

    For turns{"turn", 0, extent / width, extent / width == 1};
    turns.body = accumulate(turns.index() * width, width);
    Block sweep{std::move(turns)};
    if (extent % width != 0) append(sweep, accumulate(extent / width * width, extent % width));

    Block block{Alloc{buffer}};
    append(block, map_across_lanes(partial(slot.index()), reduction_identity(operation), slot));
    append(block, nest_loops(without_vector(operation.reduce_axes), operation.domain,
                             operation.prefetches, std::move(sweep)));
    const Axis lane{"lane", std::min(width, lanes_)};
    Expr joined = partial(lane.index());
    for (int64_t chain = 1; chain < chains; ++chain) {
      joined = apply(combiner, joined, partial(lane.index() + (chain * lanes_)));
    }
    block.emplace_back(Operation{.reduce_axes = {{lane, Mode::vector}},
                                 .reducer = operation.reducer,
                                 .target = operation.target,
                                 .value = joined});
    return nest_loops(operation.axes, {}, {}, std::move(block));
  }

  Kernel& kernel_;
  int64_t lanes_;
  bool keeps_matrices_;
};

}  // namespace

std::vector<Expr> slow_steps(const Expr& value) {
  std::vector<Expr> steps = post_order(value);
  std::erase_if(steps, [](const Expr& part) {
    return part->kind != ExprNode::Kind::apply || part.type() != DType::f32 ||
           info(part->op).cost == CostClass::simple;
  });
  return steps;
}

Kernel vectorise(Kernel kernel, int64_t lanes) {
  kernel.body = Vectoriser(kernel, lanes, false).expand(std::move(kernel.body));
  return kernel;
}

Kernel vectorise_all_but_matrices(Kernel kernel, int64_t lanes) {
  kernel.body = Vectoriser(kernel, lanes, true).expand(std::move(kernel.body));
  return kernel;
}

}  // namespace sunward::tile
