// Scans, sorts and scatters on a device. Knob: `threads`, of a task.

#include <algorithm>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/schedule/scatter_nest.h"
#include "sunward/compiler/schedule/simt/families.h"
#include "sunward/compiler/schedule/simt/teams.h"
#include "sunward/compiler/schedule/tiling.h"
#include "sunward/core/base/integers.h"

namespace sunward::simt::ordered {
namespace {

using tile::Block;
using tile::Mode;
using tile::Operation;
using tile::Scope;

Axes without(Axes axes, size_t dim) {
  axes.erase(axes.begin() + static_cast<int64_t>(dim));
  return axes;
}

Expr new_register(KernelBuilder& builder, Block& block, const std::string& name,
                  const Expr& value) {
  Expr element =
      builder.at(builder.allocate(block, name, value.type(), {1}, Scope::registers), {0});
  block.emplace_back(tile::store(element, value));
  return element;
}

/// A team takes a line, and each of its threads a stretch: first for its total, and then again,
/// starting from the totals before it.
ScheduledKernel build_scan(const Problem& problem, const Scan& scan, int64_t threads) {
  constexpr int64_t kShortestStretch = 8;
  KernelBuilder builder(problem);
  const DeviceLimits& device = *problem.hardware.device;
  const Node& node = problem.group.stages[0].node;
  const Axis& axis = node.axes[scan.dim];
  const Axes lines = without(node.axes, scan.dim);
  const int64_t idle = wanted_threads(device) / point_count(lines);
  const Teams teams(product(extents_of(lines)),
                    power_below(std::min({idle, largest(axis.extent) / kShortestStretch, threads})),
                    threads);
  // In one long chain of additions, only f64 keeps f32's precision.
  const DType real = device.has_doubles ? DType::f64 : DType::f32;
  const DType type = is_float(node.body.type()) ? real : node.body.type();
  const Expr identity = constant(type, identity_of(scan.reducer, type));

  Block block;
  const Expr total = new_register(builder, block, "total", identity);
  const Size stretch = ceil_quotient(axis.extent, teams.size);
  const auto along_stretch = [&](const Block& step) {
    return loop(axis.name, teams.member * stretch, min((teams.member + 1) * stretch, axis.extent),
                [&](const Index& at) { return substitute(step, {{axis.name, at}}); });
  };
  const Operation add{
      .reducer = scan.reducer, .target = total, .value = cast(builder.bind(node.body), type)};
  if (teams.size > 1) {
    const auto totals =
        builder.allocate(block, "totals", type, {teams.per_task, teams.size}, Scope::shared);
    append(block, along_stretch({add}));
    append(block, {tile::store(builder.at(totals, {teams.team, teams.member}), total), barrier(),
                   tile::store(total, identity)});
    append(block, loop("earlier", 0, teams.member, [&](const Index& earlier) {
             return Block{Operation{.reducer = scan.reducer,
                                    .target = total,
                                    .value = builder.at(totals, {teams.team, earlier})}};
           }));
  }
  append(block,
         only_if(teams.has_item, along_stretch({add, tile::store(builder.output_of(node),
                                                                 cast(total, node.body.type()))})));
  return finish(builder, {teams.task}, threads,
                substitute(block, assign(lines, unflatten(teams.item, extents_of(lines)))));
}

/// A task sorts one line with a bitonic network. Every comparison puts the earlier element first,
/// so those with a partner past the end can be left out. For top-k, merges drop their worse half.
class SortKernel {
 public:
  SortKernel(const Problem& problem, const Sort& sort, int64_t threads)
      : problem_(problem),
        node_(problem.group.stages[0].node),
        sort_(sort),
        builder_(problem),
        threads_(threads),
        length_(node_.axes[sort.dim].extent.value()) {}

  ScheduledKernel build() {
    const Axis& axis = node_.axes[sort_.dim];
    const Expr key = widened(builder_.bind(node_.body));
    const bool fits =
        (length_ + 16) * (size_of(key.type()) + 4) <= problem_.hardware.device->shared_bytes;
    const Scope scope = fits ? Scope::shared : Scope::local;
    Block block;
    keys_ = builder_.allocate(block, "keys", key.type(), {length_}, scope);
    order_ = builder_.allocate(block, "order", DType::i32, {length_}, scope);
    const auto spread = [](const Axis& over, const Expr& target, const Expr& value) {
      return Operation{.axes = {{over, Mode::spread}}, .target = target, .value = value};
    };
    append(block, {spread(axis, builder_.at(keys_, {axis.index()}), key),
                   spread(axis, builder_.at(order_, {axis.index()}),
                          cast(index_value(axis.index()), DType::i32)),
                   barrier()});
    const Axis kept{axis.name, problem_.plan.graph.tensor(node_.output).shape[sort_.dim]};
    for (int64_t half = 1; half < length_; half *= 2)
      append(block, merge_runs(half, power_above(largest(kept.extent))));
    block.emplace_back(spread(kept,
                              substitute(builder_.output_of(node_), {{axis.name, kept.index()}}),
                              cast(builder_.at(order_, {kept.index()}), DType::i64)));
    return finish(builder_, without(node_.axes, sort_.dim), threads_, block);
  }

 private:
  /// NaN is the largest key, and ties go by position.
  Expr comes_first(const Expr& key, const Expr& place, const Expr& other_key,
                   const Expr& other_place) const {
    const auto is_nan = [](const Expr& x) { return apply(Op::bit_not, apply(Op::equal, x, x)); };
    const Expr& low = sort_.descending ? other_key : key;
    const Expr& high = sort_.descending ? key : other_key;
    const Expr tied = apply(Op::bit_or, apply(Op::equal, low, high),
                            apply(Op::bit_and, is_nan(low), is_nan(high)));
    return select(tied, apply(Op::less, place, other_place),
                  apply(Op::bit_or, apply(Op::less, low, high), is_nan(high)));
  }

  /// Joins sorted runs that start `half` apart. Only the first `kept` of a run are kept in order.
  Block merge_runs(int64_t half, int64_t kept) {
    const int64_t own = std::min(half, kept);
    Block block = compare_pairs(
        2 * half, own, [&](const Index& pair) { return std::pair(pair, half + own - 1 - pair); });
    const int64_t merged = std::min(2 * half, kept);
    for (int64_t gap = own / 2; gap >= 1; gap /= 2) {
      append(block, compare_pairs(2 * half, merged / 2, [&](const Index& pair) {
               const Index low = (pair / gap * (2 * gap)) + (pair % gap);
               return std::pair(low, low + gap);
             }));
    }
    return block;
  }

  /// Puts `each` pairs in order in every run, at the places in it that `places` gives.
  Block compare_pairs(int64_t run, int64_t each,
                      const std::function<std::pair<Index, Index>(const Index&)>& places) {
    const int64_t pairs = ceil_div(length_, run) * each;
    Block block = loop("turn", 0, ceil_div(pairs, threads_), [&](const Index& turn) {
      const Index pair = (turn * threads_) + tile::thread_of(threads_);
      const Index start = pair / each * run;
      const auto [low, high] = places(pair % each);
      return only_if(Predicate::below(start + high, length_),
                     put_in_order(start + low, start + high));
    });
    block.emplace_back(barrier());
    return block;
  }

  Block put_in_order(const Index& low, const Index& high) {
    Block block;
    const auto copy = [&](tile::BufferId buffer, const Index& at) {
      return new_register(builder_, block, "old", builder_.at(buffer, {at}));
    };
    const std::array old{copy(keys_, low), copy(order_, low), copy(keys_, high),
                         copy(order_, high)};
    const Expr stays = comes_first(old[0], old[1], old[2], old[3]);
    for (size_t i = 0; i < old.size(); ++i) {
      block.emplace_back(tile::store(builder_.at(i % 2 == 0 ? keys_ : order_, {i < 2 ? low : high}),
                                     select(stays, old[i], old[i ^ 2])));
    }
    return block;
  }

  const Problem& problem_;
  const Node& node_;
  Sort sort_;
  KernelBuilder builder_;
  int64_t threads_;
  int64_t length_;
  tile::BufferId keys_ = 0;
  tile::BufferId order_ = 0;
};

/// Each thread owns one point of the axes along which updates never meet. It applies its updates in
/// order, once the task has copied their base. Distinct updates of a state each get a thread.
ScheduledKernel build_scatter(const Problem& problem, int64_t threads) {
  KernelBuilder builder(problem);
  ScatterNest nest = make_scatter_nest(builder, problem);
  nest.update.is_distinct = problem.group.in_place && !nest.update.target->operands.empty() &&
                            std::get<Scatter>(problem.group.stages[0].node.kind).is_distinct;
  if (nest.update.is_distinct) {
    nest.owned = problem.group.stages[0].node.axes;
    nest.in_order.clear();
  }
  const Axes& owned = nest.owned;
  const Size count = product(extents_of(owned));
  const int64_t per_task = std::min(threads, largest(count));
  const Axis task{"group", ceil_quotient(count, per_task)};
  const auto for_owner = [&](const Index& owner, Operation operation) {
    const Index point = (task.index() * per_task) + owner;
    operation.domain = Predicate::below(owner, per_task) & Predicate::below(point, count);
    return substitute(Block{operation}, assign(owned, unflatten(point, extents_of(owned))));
  };

  Block block;
  if (!problem.group.in_place) {
    Axes slice = nest.all;
    std::erase_if(slice, [&](const Axis& axis) { return std::ranges::count(owned, axis) > 0; });
    slice.push_back({"owner", per_task});
    for (const Axis& axis : slice) nest.copy.axes.push_back({axis, Mode::spread});
    block = for_owner(slice.back().index(), nest.copy);
    block.emplace_back(barrier());
  }
  nest.update.axes = serial(nest.in_order);
  append(block, for_owner(tile::thread_of(threads), nest.update));
  return finish(builder, {task}, threads, block);
}

Schedule initial(const Problem& problem) {
  const DeviceLimits& device = *problem.hardware.device;
  const Node& node = problem.group.stages[0].node;
  const auto* sort = std::get_if<Sort>(&node.kind);
  if (sort == nullptr) return {{{"threads", task_threads(device, point_count(node.axes))}}};
  const int64_t pairs = largest(node.axes[sort->dim].extent) / 2;
  return {{{"threads", device.is_cpu ? 1 : task_threads(device, 4 * device.units * pairs)}}};
}

std::vector<Schedule> vary(const Problem& problem, const Schedule& current) {
  return halve_and_double(current, {"threads"}, [&](const Schedule& next) {
    return allows_threads(*problem.hardware.device, next["threads"]);
  });
}

ScheduledKernel build(const Problem& problem, const Schedule& schedule) {
  const auto& kind = problem.group.stages[0].node.kind;
  const int64_t threads = schedule["threads"];
  if (const auto* scan = std::get_if<Scan>(&kind)) return build_scan(problem, *scan, threads);
  if (const auto* sort = std::get_if<Sort>(&kind))
    return SortKernel(problem, *sort, threads).build();
  return build_scatter(problem, threads);
}

}  // namespace

FamilySchedules schedules() { return {initial, vary, build}; }

}  // namespace sunward::simt::ordered
