// The schedules of the contraction and grouped families: matrix products and direct convolution.
//
// A tile of `rows` by `vectors` stays in registers. Weights are packed once into panels of that
// width. A task takes `task_tiles` row tiles by `task_panels` panels, and walks each panel in
// blocks of about `depth` steps, `unroll` to a turn. Meanwhile `prefetch` fetches the next block.
// `by_columns` gives each thread its own panels rather than its own rows.
//
// Weights that are not constant are copied by each task, one block of a panel at a time. With many
// rows, `blocks_first` then takes each block of the depth through all of the task's panels.

#include <algorithm>
#include <cmath>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/variable_weights.h"
#include "sunward/compiler/schedule/families.h"
#include "sunward/compiler/schedule/product.h"
#include "sunward/compiler/schedule/product_kernel.h"
#include "sunward/compiler/schedule/tiling.h"
#include "sunward/core/base/integers.h"

namespace sunward::contraction_family {
namespace {

constexpr int64_t kMostTaskRows = 256;

/// The sizes that the choice of knobs depends on.
struct Sizes {
  int64_t batch, rows, columns, depth;
  int64_t input_elements;  ///< Of the broadcast operand, for one batch.
  bool packed;
  int64_t fewest_rows;  ///< The other counts are for the largest sizes.
  bool copies_rows;
  bool is_grouped;
  bool has_variable_weights;
};

Sizes sizes_of(const Problem& problem) {
  KernelBuilder builder(problem);
  const Product product = make_product(builder, problem);
  const int64_t depth = point_count(product.nest.reduce_axes);
  const int64_t batch = product.group ? 1 : largest(product.batch.extent);
  const int64_t rows = largest(product.row.extent);
  int64_t touched = rows * depth;
  if (product.broadcast->is_load()) {
    touched = std::min(touched, (product.broadcast->indices[0].range().max + 1) / batch);
  }
  return {batch,
          rows,
          largest(product.column.extent),
          depth,
          touched,
          can_pack(builder, product) || product.group,
          std::max<int64_t>(product.row.extent.range().min, 1),
          !is_plain_load(product.broadcast) || has_scattered_depth(problem.hardware, product),
          product.group.has_value(),
          problem.group.family == Family::contraction &&
              has_variable_weights(problem.plan.graph, problem.group.stages[0].node)};
}

bool takes_blocks_first(const Hardware& hardware, const Sizes& sizes) {
  constexpr int64_t kFewestRows = 64;
  return sizes.has_variable_weights && sizes.fewest_rows >= kFewestRows && !hardware.scalable;
}

/// The tiles and panels of a task that copies both. The longer each side is, the fewer copies of
/// the other are made, until the threads would finish unevenly or its sums leave the cache.
std::pair<int64_t, int64_t> task_with_copies(const Hardware& hardware, const Sizes& sizes,
                                             TileShape shape) {
  // What copying an element costs, or fetching one that is read in place, in multiplies by it.
  constexpr double kCopy = 16;
  constexpr double kFetch = 6;
  constexpr double kStragglers = 0.3;  // In tasks.
  constexpr int64_t kMostRows = 384;
  const int64_t width = tile_width(hardware, shape.vectors);
  const int64_t tiles = ceil_div(std::min(sizes.rows, kUsualBatch * sizes.fewest_rows), shape.rows);
  const int64_t panels = ceil_div(sizes.columns, width);
  std::pair<int64_t, int64_t> best{1, 1};
  double least = HUGE_VAL;
  for (int64_t own_tiles = 1; own_tiles <= std::min(tiles, kMostRows / shape.rows); ++own_tiles) {
    const int64_t rows = own_tiles * shape.rows;
    for (int64_t own = 1; own <= panels && 8 * rows * own * width <= hardware.l2_bytes; ++own) {
      const int64_t turns =
          ceil_div(ceil_div(tiles, own_tiles) * ceil_div(panels, own), hardware.threads);
      const double time = (static_cast<double>(turns) + (hardware.threads > 1 ? kStragglers : 0)) *
                          (static_cast<double>(rows) + kCopy) *
                          (static_cast<double>(own * width) + (sizes.copies_rows ? kCopy : kFetch));
      if (time < least) std::tie(least, best) = std::pair(time, std::pair(own_tiles, own));
    }
  }
  return best;
}

Schedule schedule_blocks_first(const Hardware& hardware, const Sizes& sizes, TileShape shape,
                               bool by_columns) {
  const auto [task_tiles, task_panels] = task_with_copies(hardware, sizes, shape);
  return {{{"rows", shape.rows},
           {"vectors", shape.vectors},
           {"depth", std::max<int64_t>(hardware.l2_bytes / 4096, 64)},
           {"unroll", hardware.registers > 16 ? 2 : 4},
           {"task_tiles", task_tiles},
           {"task_panels", task_panels},
           {"by_columns", by_columns ? 1 : 0},
           {"blocks_first", 1},
           {"prefetch", 1}}};
}

Schedule schedule_for(const Hardware& hardware, const Sizes& sizes, TileShape shape,
                      bool by_columns) {
  if (takes_blocks_first(hardware, sizes))
    return schedule_blocks_first(hardware, sizes, shape, by_columns);
  constexpr int64_t kFewestTaskRows = 128;
  const int64_t width = tile_width(hardware, shape.vectors);
  const int64_t tiles = ceil_div(sizes.rows, shape.rows);
  const int64_t panels = ceil_div(sizes.columns, width);
  const int64_t operations =
      sizes.batch * sizes.rows * sizes.depth * panels * (width / hardware.lanes);
  const int64_t tasks = ceil_div(task_target(hardware, operations), sizes.batch);
  // By rows, a task's rows meet every panel in turn, and should stay in cache while they do.
  const int64_t cached_rows =
      hardware.l2_bytes / 16 / std::max<int64_t>(sizes.input_elements / sizes.rows, 1);
  const int64_t most_rows = by_columns || !sizes.packed
                                ? kMostTaskRows
                                : std::clamp<int64_t>(cached_rows, 48, kMostTaskRows);
  const int64_t row_tasks =
      std::max(ceil_div(sizes.rows, most_rows), by_columns ? ceil_div(tasks, 2 * panels) : tasks);
  int64_t task_tiles = ceil_div(tiles, row_tasks);
  int64_t panel_tasks = ceil_div(tasks, ceil_div(tiles, task_tiles));
  if (sizes.fewest_rows < sizes.rows) {
    // The threads must have work at the fewest rows too, and weights must be worth their fetch.
    const int64_t fewest_tiles = ceil_div(sizes.fewest_rows, shape.rows);
    task_tiles =
        std::min(std::max(ceil_div(fewest_tiles, tasks), ceil_div(kFewestTaskRows, shape.rows)),
                 ceil_div(kMostTaskRows, shape.rows));
    panel_tasks = ceil_div(tasks, ceil_div(fewest_tiles, task_tiles));
  }
  const bool has_streams = sizes.packed && tiles == 1 && reads_in_streams(hardware);
  const bool cold =
      by_columns || sizes.is_grouped || sizes.depth * sizes.columns * 4 > hardware.l2_bytes / 2;
  return {
      {{"rows", shape.rows},
       {vectors_knob(hardware), shape.vectors},
       {"depth", std::max<int64_t>(hardware.l2_bytes / 32 / width, hardware.scalable ? 128 : 64)},
       {"unroll", hardware.registers > 16 && !hardware.scalable && !has_streams ? 2 : 4},
       {"task_tiles", task_tiles},
       {"task_panels", by_columns && tasks > 1 && !sizes.copies_rows
                           ? std::max<int64_t>(panels / (4 * tasks), 1)
                           : ceil_div(panels, panel_tasks)},
       {"by_columns", by_columns ? 1 : 0},
       {"prefetch", sizes.packed && cold && task_tiles > 1 && !hardware.scalable ? 1 : 0}}};
}

/// The best shape for a large product whose panels are whole cache lines.
TileShape usual_shape(const Hardware& hardware, int64_t rows) {
  constexpr int64_t kLarge = 1536;
  const std::vector<TileShape> shapes = rank_tile_shapes(hardware, kLarge, kLarge);
  const TileShape shape = *std::ranges::find_if(shapes, [&](const TileShape& own) {
    return tile_width(hardware, own.vectors) % tile::kLine == 0;
  });
  return {std::min(shape.rows, rows), shape.vectors};
}

/// With one tile of rows, threads have only the panels to share, and should get several each.
TileShape best_shape(const Hardware& hardware, const Sizes& sizes) {
  if (sizes.is_grouped || (hardware.shares_weights && sizes.packed))
    return usual_shape(hardware, sizes.rows);
  const std::vector<TileShape> shapes = rank_tile_shapes(hardware, sizes.rows, sizes.columns);
  const bool is_cold = sizes.depth * sizes.columns * 4 > hardware.l2_bytes / 4;
  if (hardware.scalable || shapes[0].rows < sizes.rows || sizes.batch > 1 || !is_cold)
    return shapes[0];
  const auto is_even = [&](const TileShape& shape) {
    const int64_t round = tile_width(hardware, shape.vectors) * hardware.threads;
    return shape.rows == sizes.rows && 10 * round_up(sizes.columns, round) <= 11 * sizes.columns &&
           (sizes.columns >= 4 * round || shape.vectors <= 3);
  };
  const auto even = std::ranges::find_if(shapes, is_even);
  return even == shapes.end() ? shapes[0] : *even;
}

Schedule initial(const Problem& problem) {
  const Sizes sizes = sizes_of(problem);
  // A panel of activations is copied by every task of rows, so few rows are not worth sharing out.
  const bool is_short =
      !sizes.packed && sizes.fewest_rows < kMostTaskRows * problem.hardware.threads * 4;
  const bool by_columns = is_short || sizes.depth * sizes.columns > sizes.input_elements;
  const Schedule schedule =
      schedule_for(problem.hardware, sizes, best_shape(problem.hardware, sizes), by_columns);
  KernelBuilder builder(problem);
  return schedule.with("task_panels", in_whole_lines(make_product(builder, problem),
                                                     tile_width(problem.hardware, schedule),
                                                     schedule["task_panels"]));
}

std::vector<Schedule> vary(const Problem& problem, const Schedule& current) {
  constexpr size_t kShapesToTry = 5;
  const Sizes sizes = sizes_of(problem);
  const bool by_columns = current["by_columns"] != 0;
  const auto scaled = [&](const std::string& knob, double factor) {
    const auto value = static_cast<int64_t>(std::ceil(static_cast<double>(current[knob]) * factor));
    return current.with(knob, value);
  };
  const auto rebuilt = [&](TileShape shape, bool columns_first) {
    return schedule_for(problem.hardware, sizes, shape, columns_first)
        .with("depth", current["depth"])
        .with("unroll", current["unroll"]);
  };
  const Hardware& hardware = problem.hardware;
  std::vector<Schedule> found;
  if (!hardware.ignores_caches) {
    found.push_back(rebuilt({current["rows"], current[vectors_knob(hardware)]}, !by_columns));
  }
  // RV64GCV has no instruction for it.
  if (!hardware.scalable) found.push_back(current.with("prefetch", 1 - current["prefetch"]));
  // Loads start early only within one turn, so in-order cores gain from a long one.
  found.push_back(current.with("unroll", current["unroll"] != 4 ? 4 : hardware.scalable ? 8 : 1));
  const std::vector<TileShape> shapes =
      rank_tile_shapes(problem.hardware, sizes.rows, sizes.columns);
  for (size_t i = 0; i < std::min(shapes.size(), kShapesToTry); ++i) {
    found.push_back(rebuilt(shapes[i], by_columns));
  }
  if (hardware.ignores_caches) return found;
  found.insert(found.end(),
               {scaled("depth", 0.25), scaled("depth", 2), scaled("task_tiles", 2),
                scaled("task_tiles", 0.5), scaled("task_panels", 0.5), scaled("task_panels", 2)});
  return found;
}

}  // namespace

ProductSizes main_sizes(const Problem& problem) {
  const Sizes sizes = sizes_of(problem);
  return {sizes.batch, sizes.rows, sizes.columns, sizes.depth};
}

FamilySchedules schedules() { return {initial, vary, build}; }

}  // namespace sunward::contraction_family
