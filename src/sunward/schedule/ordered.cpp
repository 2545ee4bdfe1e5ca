// Scans, sorts and scatters, in which order matters: plain scalar loops. Knob: `tasks`.

#include "sunward/rewrite/access.h"
#include "sunward/schedule/families.h"
#include "sunward/schedule/kernel_builder.h"
#include "sunward/schedule/tiling.h"

namespace sunward::ordered_family {
namespace {

using tile::Block;
using tile::Operation;
using tile::Scope;

/// The statements for one line of a scan along `axis`.
Block scan_line(KernelBuilder& builder, const Node& node, const Scan& scan) {
  const Axis& axis = node.axes[scan.dim];
  // In one long chain of additions, only f64 keeps f32's precision.
  const DType type = is_float(node.body.type()) ? DType::f64 : node.body.type();
  Block block;
  const Expr total = builder.at(builder.allocate(block, "total", type, {1}, Scope::registers), {0});
  const Expr joined = apply(combiner_of(scan.reducer), total, cast(builder.bind(node.body), type));
  const Block step{tile::store(total, joined),
                   tile::store(builder.output_of(node), cast(total, node.body.type()))};
  append(block, {tile::store(total, constant(type, identity_of(scan.reducer, type))),
                 tile::For{axis.name, 0, axis.extent, false, step}});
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
  const Block line =
      scan != nullptr ? scan_line(builder, node, *scan) : sort_line(builder, graph, node, *sort);
  Axes others = node.axes;
  others.erase(others.begin() + static_cast<int64_t>(scan != nullptr ? scan->dim : sort->dim));
  const auto lines = Tiling::over_tasks("lines", product(extents_of(others)), 1, schedule["tasks"]);
  return builder.finish({lines.task}, lines.each_element([&](const Index& which) {
    return substitute(line, assign(others, unflatten(which, extents_of(others))));
  }));
}

}  // namespace

FamilySchedules schedules() { return {initial, vary_tasks, build}; }

}  // namespace sunward::ordered_family
