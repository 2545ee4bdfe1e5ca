// The map family: vectors along the output's contiguous axis. Knob: `tasks`.

#include "sunward/base/integers.h"
#include "sunward/rewrite/access.h"
#include "sunward/schedule/families.h"
#include "sunward/schedule/nest.h"
#include "sunward/schedule/tiling.h"

namespace sunward::map_family {
namespace {

Schedule initial(const Problem& problem) {
  const Node& node = problem.group.stages[0].node;
  const int64_t vectors = ceil_div(point_count(node.axes), problem.hardware.lanes);
  return {{{"tasks", task_target(problem.hardware, vectors * (operation_count(node.body) + 1))}}};
}

/// Removes an innermost axis that would leave vectors mostly empty, as in a channel shuffle. Each
/// of its values gets its own sweep along the next axis.
Axis take_short_axis(Nest& nest, int64_t lanes) {
  constexpr int64_t kLongest = 3;
  const Axis last = nest.axes.back();
  if (nest.axes.size() < 2 || !last.extent.is_constant() || last.extent.value() > kLongest ||
      largest(nest.axes.end()[-2].extent) < lanes) {
    return {"phase", 1};
  }
  nest.axes.pop_back();
  return last;
}

ScheduledKernel build(const Problem& problem, const Schedule& schedule) {
  KernelBuilder builder(problem);
  Nest nest = make_nest(builder, problem);
  nest.pack_scattered(builder);
  if (nest.axes.empty()) return builder.finish({}, {tile::store(nest.target, nest.term)});

  const Axis phase = take_short_axis(nest, problem.hardware.lanes);
  const Axis column = nest.axes.back();
  const Axis row = nest.flatten_axes({nest.axes.begin(), nest.axes.end() - 1}, "row");
  const auto rows = Tiling::over_tasks("rows", row.extent, 1, schedule["tasks"]);
  // Rows are cut only when there are too few of them, and then on cache lines.
  const int64_t pieces = std::max<int64_t>(schedule["tasks"] / largest(row.extent), 1);
  const int64_t width = round_up(ceil_div(largest(column.extent), pieces), 64);
  const bool adapts = pieces > 1 && !column.extent.is_constant();
  const auto columns = Tiling::over_tasks("columns", column.extent, adapts ? 256 : width, pieces);

  const tile::Block body = columns.each_tile([&](const Index& piece, const Size& size) {
    return rows.each_element([&](const Index& current) {
      const Axis lane{"n", size};
      tile::Block block;
      for (int64_t turn = 0; turn < phase.extent.value(); ++turn) {
        const Nest part = nest.substitute({{row.name, current},
                                           {column.name, (piece * columns.size) + lane.index()},
                                           {phase.name, turn}});
        block.emplace_back(
            tile::Operation{.axes = vectorised({lane}), .target = part.target, .value = part.term});
      }
      return block;
    });
  });
  return builder.finish({rows.task, columns.task}, body);
}

}  // namespace

FamilySchedules schedules() { return {initial, vary_tasks, build}; }

}  // namespace sunward::map_family
