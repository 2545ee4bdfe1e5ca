// Scans, sorts and scatters, in which order matters. Knob: `tasks`.

#include <algorithm>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/schedule/families.h"
#include "sunward/compiler/schedule/kernel_builder.h"
#include "sunward/compiler/schedule/scatter_nest.h"
#include "sunward/compiler/schedule/tiling.h"
#include "sunward/core/base/integers.h"

namespace sunward::ordered_family {
namespace {

using tile::Block;
using tile::Operation;
using tile::Scope;

/// Each step of a scan waits for the one before, so this many lines take their steps in turn.
constexpr int64_t kLinesAtOnce = 8;

/// `others` are the node's axes but the scan's own, and `line` counts through them.
Substitution position_of(const Axes& others, const Index& line) {
  return assign(others, unflatten(line, extents_of(others)));
}

Block scan_lines(KernelBuilder& builder, const Node& node, const Axes& others, const Index& first,
                 int64_t count) {
  const auto& scan = std::get<Scan>(node.kind);
  const Axis& axis = node.axes[scan.dim];
  // In one long chain of additions, only f64 keeps f32's precision.
  const DType type = is_float(node.body.type()) ? DType::f64 : node.body.type();
  Block block;
  Block step;
  for (int64_t line = 0; line < count; ++line) {
    const Expr total =
        builder.at(builder.allocate(block, "total", type, {1}, Scope::registers), {0});
    block.emplace_back(tile::store(total, constant(type, identity_of(scan.reducer, type))));
    const Expr next = apply(combiner_of(scan.reducer), total, cast(builder.bind(node.body), type));
    append(step,
           substitute(Block{tile::store(total, next),
                            tile::store(builder.output_of(node), cast(total, node.body.type()))},
                      position_of(others, first + line)));
  }
  block.emplace_back(tile::For{axis.name, 0, axis.extent, false, step});
  return block;
}

Block sort_line(KernelBuilder& builder, const Graph& graph, const Node& node, const Sort& sort) {
  const Axis& axis = node.axes[sort.dim];
  const Axis kept{axis.name, graph.tensor(node.output).shape[sort.dim]};
  Block block;
  const int64_t length = axis.extent.value();
  const auto keys = builder.allocate(block, "keys", node.body.type(), {length}, Scope::local);
  const auto order =
      builder.allocate(block, "order", DType::i64, {largest(kept.extent)}, Scope::local);
  append(block,
         {Operation{.axes = vectorised({axis}),
                    .target = builder.at(keys, {axis.index()}),
                    .value = builder.bind(node.body)},
          tile::Sort{order, keys, sort.descending},
          Operation{.axes = serial({kept}),
                    .target = substitute(builder.output_of(node), {{axis.name, kept.index()}}),
                    .value = builder.at(order, {kept.index()})}});
  return block;
}

/// Tasks share out the first axis along which updates never meet, and each applies its own in
/// order.
ScheduledKernel build_scatter(const Problem& problem, int64_t tasks) {
  KernelBuilder builder(problem);
  const ScatterNest nest = make_scatter_nest(builder, problem);
  Axes updated = nest.in_order;
  updated.insert(updated.end(), nest.owned.begin(), nest.owned.end());
  const bool has_lanes = !nest.owned.empty() && nest.owned.back() == nest.all.back();
  const auto statements = [&](const Axis& narrowed, const Index& start) {
    const auto narrow = [&](Axes axes) {
      std::ranges::replace(axes, narrowed.name, narrowed, &Axis::name);
      return axes;
    };
    const auto moved = [&](Operation operation, tile::TileAxes axes) {
      operation.axes = std::move(axes);
      return map_expressions(operation, [&](const Expr& expr) {
        return substitute(expr, {{narrowed.name, start + narrowed.index()}});
      });
    };
    Block block{
        moved(nest.update, has_lanes ? vectorised(narrow(updated)) : serial(narrow(updated)))};
    if (!problem.group.in_place)
      block.insert(block.begin(), moved(nest.copy, vectorised(narrow(nest.all))));
    return block;
  };
  const auto shared =
      std::ranges::find_if(nest.owned, [](const Axis& axis) { return largest(axis.extent) > 1; });
  if (shared == nest.owned.end()) return builder.finish({}, statements({"", 1}, 0));
  // Two tasks should not write one cache line.
  const int64_t step = *shared == nest.all.back() ? tile::kLine : 1;
  const Tiling pieces("piece", shared->extent,
                      round_up(ceil_div(largest(shared->extent), tasks), step), 1);
  return builder.finish({pieces.task}, pieces.each_tile([&](const Index& piece, const Size& size) {
    return statements({shared->name, size}, piece * pieces.size);
  }));
}

Schedule initial(const Problem& problem) {
  return {
      {{"tasks", task_target(problem.hardware, point_count(problem.group.stages[0].node.axes))}}};
}

ScheduledKernel build(const Problem& problem, const Schedule& schedule) {
  const Graph& graph = problem.plan.graph;
  const Node& node = problem.group.stages[0].node;
  if (std::holds_alternative<Scatter>(node.kind)) return build_scatter(problem, schedule["tasks"]);
  KernelBuilder builder(problem);
  const auto* scan = std::get_if<Scan>(&node.kind);
  const auto* sort = std::get_if<Sort>(&node.kind);
  Axes others = node.axes;
  others.erase(others.begin() + static_cast<int64_t>(scan != nullptr ? scan->dim : sort->dim));
  const Size count = product(extents_of(others));
  const int64_t at_once =
      scan != nullptr && count.is_constant()
          ? std::clamp<int64_t>(count.value() / problem.hardware.threads, 1, kLinesAtOnce)
          : 1;
  const auto lines = Tiling::over_tasks("lines", count, at_once, schedule["tasks"]);
  return builder.finish({lines.task}, lines.each_fixed_tile([&](const Index& tile, int64_t size) {
    if (scan != nullptr) return scan_lines(builder, node, others, tile * lines.size, size);
    return substitute(sort_line(builder, graph, node, *sort), position_of(others, tile));
  }));
}

}  // namespace

FamilySchedules schedules() { return {initial, vary_tasks, build}; }

}  // namespace sunward::ordered_family
