// Scans, sorts and scatters, in which order matters: plain scalar loops. Knob: `tasks`.

#include <algorithm>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/schedule/families.h"
#include "sunward/compiler/schedule/kernel_builder.h"
#include "sunward/compiler/schedule/tiling.h"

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
  const auto order = builder.allocate(block, "order", DType::i64, {length}, Scope::local);
  append(block,
         {Operation{.axes = serial({axis}),
                    .target = builder.at(keys, {axis.index()}),
                    .value = builder.bind(node.body)},
          tile::Sort{order, keys, sort.descending},
          Operation{.axes = serial({kept}),
                    .target = substitute(builder.output_of(node), {{axis.name, kept.index()}}),
                    .value = builder.at(order, {kept.index()})}});
  return block;
}

/// One statement that copies the base, and one that writes the updates.
Block scatter_all(KernelBuilder& builder, const Graph& graph, const Node& node,
                  const Scatter& scatter) {
  const Tensor& output = graph.tensor(node.output);
  std::vector<size_t> dims = Layout::row_major(output.shape.size()).order;
  const Expr target = builder.bind(
      indirect_load(node.output, output.type, Indices(dims.size()), dims, scatter.position));
  const Axes all = make_axes("e", output.shape);
  const Expr update = builder.bind(node.body);
  // One buffer names the output in both steps, since a kernel's parameters never overlap.
  return {
      Operation{.axes = vectorised(all),
                .target = builder.at(target->source, dims.empty() ? Indices{0} : indices_of(all)),
                .value = builder.bind(graph.at(scatter.base, indices_of(all)))},
      Operation{.axes = serial(node.axes),
                .target = target,
                .value = scatter.combine ? apply(combiner_of(*scatter.combine), target, update)
                                         : update}};
}

Schedule initial(const Problem& problem) {
  return {
      {{"tasks", task_target(problem.hardware, point_count(problem.group.stages[0].node.axes))}}};
}

ScheduledKernel build(const Problem& problem, const Schedule& schedule) {
  KernelBuilder builder(problem);
  const Graph& graph = problem.plan.graph;
  const Node& node = problem.group.stages[0].node;
  if (const auto* scatter = std::get_if<Scatter>(&node.kind)) {
    Block block = scatter_all(builder, graph, node, *scatter);
    if (problem.group.in_place) block.erase(block.begin());
    return builder.finish({}, block);
  }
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
