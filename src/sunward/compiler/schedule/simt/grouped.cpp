// Grouped products on a device. Each thread keeps `rows` rows by `lanes` columns in registers, and
// the `threads` of a task lie side by side along the columns, so that they read weights together.
// Rows of one group share each weight that is read.

#include <algorithm>

#include "sunward/compiler/schedule/product.h"
#include "sunward/compiler/schedule/simt/families.h"
#include "sunward/compiler/schedule/simt/teams.h"
#include "sunward/compiler/schedule/tiling.h"

namespace sunward::simt::grouped {
namespace {

using tile::Block;

ScheduledKernel build(const Problem& problem, const Schedule& schedule) {
  KernelBuilder builder(problem);
  Product product = make_product(builder, problem);
  const Axes& depth = product.nest.reduce_axes;
  if (can_pack(builder, product)) {
    Axes order{product.batch};
    order.insert(order.end(), depth.begin(), depth.end());
    order.push_back(product.column);
    product.panel = pack_each_load(builder, product.panel, order);
  }
  const int64_t threads = schedule["threads"];
  const int64_t lanes = dividing_lanes(product.column.extent, schedule["lanes"]);
  const Teams pieces(product.column.extent / lanes, 1, threads);
  const Tiling rows("tile", product.row.extent, schedule["rows"], 1);
  const Block body = rows.each_fixed_tile([&](const Index& which, int64_t count) {
    Block block;
    const RegisterTile tile(builder, block, count, lanes, Expr());
    const Substitution values{{product.row.name, (which * rows.size) + tile.row.index()},
                              {product.column.name, (pieces.item * lanes) + tile.column.index()}};
    const Expr term = substitute(product.broadcast * product.panel, values);
    append(block,
           product.in_groups(tile.reduce(Reducer::sum, serial(depth), term), which * rows.size));
    const Nest nest = product.nest.substitute(values);
    block.emplace_back(tile.map(nest.target, nest.result(tile.element), lanes));
    return block;
  });
  return finish(builder, product.with_batches({rows.task, pieces.task}), threads,
                only_if(pieces.has_item, body));
}

Schedule initial(const Problem& problem) {
  const DeviceLimits& device = *problem.hardware.device;
  KernelBuilder builder(problem);
  const int64_t columns = largest(make_product(builder, problem).column.extent);
  const int64_t lanes = device.is_cpu ? problem.hardware.lanes : 4;
  const int64_t threads =
      device.is_cpu ? 1 : std::clamp<int64_t>(power_below(columns / lanes), tile::kWarp, 128);
  return {{{"rows", 8},
           {"lanes", lanes},
           {"threads", std::min(threads, power_below(device.most_threads))}}};
}

std::vector<Schedule> vary(const Problem& problem, const Schedule& current) {
  return halve_and_double(current, {"rows", "lanes", "threads"}, [&](const Schedule& next) {
    return allows_threads(*problem.hardware.device, next["threads"]) && next["rows"] <= 16 &&
           next["lanes"] <= 16 && next["rows"] * next["lanes"] <= 128;
  });
}

}  // namespace

FamilySchedules schedules() { return {initial, vary, build}; }

}  // namespace sunward::simt::grouped
