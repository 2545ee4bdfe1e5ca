#include "sunward/tuning/optimize/tile_traffic.h"

#include "sunward/analysis/bound/mapping/cost.h"
#include "sunward/compiler/schedule/tiling.h"

namespace sunward {

double modelled_cycles(const ProductSizes& sizes, const Hardware& hardware,
                       const Schedule& schedule) {
  // Of a core with two multiply-add units. A scalar that is broadcast takes a load of its own.
  constexpr double kOuterBytesPerCycle = 16;
  constexpr double kCyclesPerLoad = 0.25;
  constexpr int kM = 0;
  constexpr int kN = 1;
  constexpr int kK = 2;
  const auto product =
      mapping::workload_of("C[m,n] += A[m,k] * B[k,n]", {sizes.rows, sizes.columns, sizes.depth});
  const int64_t rows = std::min(schedule["rows"], sizes.rows);
  const int64_t width = std::min(tile_width(hardware, schedule), sizes.columns);
  const mapping::Level task{
      .buffer = 0,
      .tiles = {std::min(rows * schedule["task_tiles"], sizes.rows),
                std::min(width * schedule["task_panels"], sizes.columns), sizes.depth},
      .order = schedule["by_columns"] != 0 ? std::vector{kN, kM, kK} : std::vector{kM, kN, kK}};
  const mapping::Level tile{.buffer = 1,
                            .tiles = {rows, width, std::min(schedule["depth"], sizes.depth)},
                            .order = {kN, kK, kM}};
  const mapping::Architecture core{.buffers = {{.bytes = hardware.l2_bytes},
                                               {.bytes = hardware.registers * hardware.lanes * 4}}};
  const mapping::Cost cost = cost_of(product, core, {.levels = {task, tile}});

  const auto lanes = static_cast<double>(hardware.lanes);
  const auto elements = [&](size_t operand) {
    return static_cast<double>(cost.levels[1].operands[operand].traffic_bytes()) / 4;
  };
  // Registers hold no block of weights, so each tile of rows loads them again.
  const int64_t row_tiles = (sizes.rows + rows - 1) / rows;
  const auto weights = static_cast<double>(row_tiles * sizes.columns * sizes.depth);
  const double loads = elements(1) + (elements(0) + weights) / lanes;
  return cost.flops / (4 * lanes) + kCyclesPerLoad * loads +
         static_cast<double>(cost.traffic_bytes()) / kOuterBytesPerCycle;
}

}  // namespace sunward
