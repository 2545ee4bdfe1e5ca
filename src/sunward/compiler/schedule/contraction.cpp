// The contraction family: matrix products and direct convolution, as
//
//     target[batch, row, column] = result(sum of broadcast[row, depth] * panel[depth, column])
//
// A tile of `rows` by `vectors` stays in registers. Weights are packed once into panels of that
// width. A task takes `task_tiles` row tiles by `task_panels` panels, and walks each panel in
// blocks of about `depth` steps, `unroll` to a turn. Meanwhile `prefetch` fetches the next block.
// `by_columns` gives each thread its own panels rather than its own rows.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/schedule/families.h"
#include "sunward/compiler/schedule/nest.h"
#include "sunward/compiler/schedule/tiling.h"
#include "sunward/core/base/integers.h"

namespace sunward::contraction_family {
namespace {

using tile::Block;
using tile::Scope;

/// A longer epilogue runs as a loop over the tile in memory, to keep the code small.
constexpr int64_t kLongestUnrolledEpilogue = 10;
constexpr int64_t kMostTaskRows = 256;

struct Product {
  Nest nest;
  Axis batch;
  Axis row;
  Axis column;
  Expr broadcast;
  Expr panel;
};

Product make_product(KernelBuilder& builder, const Problem& problem) {
  Nest nest = make_nest(builder, problem);
  const auto [batch_axis, row, column] = nest.as_product();
  nest.epilogue = builder.pack_scattered(nest.epilogue, {batch_axis, row, column});
  const Expr broadcast = guarded(nest.domain, nest.term->operands[0], nest.identity());
  return {nest, batch_axis, row, column, broadcast, nest.term->operands[1]};
}

bool is_narrow_load(const Expr& value) {
  if (value->kind != ExprNode::Kind::cast || value.type() != DType::f32) return false;
  const Expr& stored = value->operands[0];
  return stored->is_load() && (stored.type() == DType::bf16 || stored.type() == DType::i8);
}

bool can_pack(const KernelBuilder& builder, const Product& product) {
  return builder.is_constant(product.panel) &&
         !depends_on_sizes(extents_of(product.nest.reduce_axes));
}

/// Whether the steps of the depth lie many cache lines apart, as in a transposed matrix or an image
/// with channels outermost, and enough panels share the steps to pay for a copy.
bool has_scattered_depth(const Hardware& hardware, const Product& product) {
  constexpr int64_t kFar = 256;
  constexpr int64_t kFewest = 32;
  const Axes& depth = product.nest.reduce_axes;
  return !hardware.ignores_caches && is_plain_load(product.broadcast) && depth.size() == 1 &&
         product.broadcast->indices[0].stride_of(depth[0].name) >= kFar &&
         std::min({largest(depth[0].extent), largest(product.column.extent),
                   largest(product.row.extent)}) >= kFewest;
}

/// The depth axes, cut into equal blocks of at most about `limit` steps; the last may be shorter.
class DepthBlocks {
 public:
  DepthBlocks(const Axes& depth, int64_t limit) : depth_(depth), cut_(depth.size() - 1) {
    int64_t inner = 1;
    while (cut_ > 0 && depth[cut_].extent.is_constant() &&
           inner * depth[cut_].extent.value() * 2 <= limit) {
      inner *= depth[cut_--].extent.value();
    }
    const int64_t extent = largest(depth[cut_].extent);
    piece_ = ceil_div(extent, ceil_div(extent * inner, limit));
    if (inner == 1) piece_ = std::min(round_up(piece_, 16), extent);
    steps_ = piece_ * inner;
    outer_ = extents_of({depth.begin(), depth.begin() + static_cast<int64_t>(cut_)});
    outer_.push_back(ceil_quotient(depth[cut_].extent, piece_));
  }

  Size count() const { return product(outer_); }
  int64_t steps() const { return steps_; }

  struct Loops {
    tile::TileAxes axes;
    Substitution depth;  ///< The depth axes in terms of `axes`.
    Index step;          ///< Counts from 0 within the block.
  };

  /// The steps of one turn are neighbours, or with `in_streams` as far apart as they can be.
  Loops loops(const Index& block, int64_t unroll, bool in_streams = false) const {
    Indices position = unflatten(block, outer_);
    const Size& extent = depth_[cut_].extent;
    Axes axes(depth_.begin() + static_cast<int64_t>(cut_), depth_.end());
    axes[0].extent = min(piece_, extent - (position.back() * piece_));
    const int64_t innermost = axes.size() > 1        ? axes.back().extent.value()
                              : extent.is_constant() ? std::gcd(piece_, extent.value())
                                                     : 1;
    if (innermost <= 8 && axes.size() > 1)
      unroll = innermost;
    else
      unroll = std::gcd(unroll, innermost);

    Shape shape = extents_of(axes);
    shape[0] = piece_;
    const Axis within{"u", unroll};
    axes.back().extent = axes.back().extent / unroll;
    Indices steps = indices_of(axes);
    steps.back() = in_streams && axes.back().extent.is_constant()
                       ? steps.back() + (within.index() * axes.back().extent)
                       : (steps.back() * unroll) + within.index();
    Loops result{serial(axes), {}, flatten(steps, shape)};
    result.axes.push_back({within, tile::Mode::unrolled});
    position.back() = (position.back() * piece_) + steps[0];
    position.insert(position.end(), steps.begin() + 1, steps.end());
    result.depth = assign(depth_, position);
    return result;
  }

 private:
  Axes depth_;
  size_t cut_;  ///< The axis that blocks cut. Those before it count blocks too.
  int64_t piece_ = 1;
  int64_t steps_ = 1;
  Shape outer_;
};

class ContractionKernel {
 public:
  ContractionKernel(const Problem& problem, const Schedule& schedule)
      : builder_(problem),
        schedule_(schedule),
        hardware_(problem.hardware),
        product_(make_product(builder_, problem)),
        rows_("tile", product_.row.extent, schedule["rows"], schedule["task_tiles"]),
        panels_("panel", product_.column.extent, tile_width(hardware_, schedule),
                schedule["task_panels"]),
        blocks_(product_.nest.reduce_axes, schedule["depth"]),
        width_(padded_width(hardware_, panels_.size)),
        packed_(can_pack(builder_, product_)) {}

  ScheduledKernel build() {
    Block body;
    if (has_scattered_depth(hardware_, product_)) {
      copy_tiles(body);
    } else if (!reads_in_place()) {
      copy_rows(body);
    }
    pad_panels();
    if (largest(blocks_.count()) > 1 || has_long_epilogue()) {
      partial_ = builder_.allocate(body, "partial", sum_type(), {rows_.task_extent(), width_},
                                   Scope::local);
    }
    append(body, panels_.each_tile([&](const Index& panel, const Size& columns) {
      return loop("block", 0, blocks_.count(),
                  [&](const Index& block) { return panel_block(panel, columns, block); });
    }));
    Axes grid{product_.batch, rows_.task, panels_.task};
    if (schedule_["by_columns"] != 0) std::swap(grid[1], grid[2]);
    return builder_.finish(grid, body);
  }

 private:
  DType sum_type() const { return product_.panel.type(); }
  const Axes& depth() const { return product_.nest.reduce_axes; }
  Axis panel_axis() const { return {"panel", panels_.tile_count()}; }
  Axis lane_axis() const { return {"n", width_}; }
  bool has_long_epilogue() const {
    return operation_count(product_.nest.epilogue) > kLongestUnrolledEpilogue;
  }

  bool reads_in_place() const {
    const ExprNode& read = *product_.broadcast;
    return is_plain_load(product_.broadcast) && std::ranges::all_of(depth(), [&](const Axis& axis) {
             return read.indices[0].step_of(axis.name).has_value();
           });
  }

  /// Evaluates the task's rows of the broadcast operand once, into local memory.
  void copy_rows(Block& body) {
    const tile::BufferId copy = builder_.allocate(
        body, "rows", sum_type(), {rows_.task_extent(), point_count(depth())}, Scope::local);
    const Expr element = builder_.at(copy, {product_.row.index() - rows_.task_start(),
                                            flatten(indices_of(depth()), extents_of(depth()))});
    append(body, rows_.each_element([&](const Index& row) {
      const tile::Operation fill{
          .axes = vectorised(depth()), .target = element, .value = product_.broadcast};
      return substitute(Block{fill}, {{product_.row.name, row}});
    }));
    product_.broadcast = element;
  }

  /// The same with the rows of a tile side by side, as they lie in the operand.
  void copy_tiles(Block& body) {
    const Axis step = depth()[0];
    const tile::BufferId copy = builder_.allocate(
        body, "rows", sum_type(),
        {largest(rows_.per_task), (largest(step.extent) * rows_.size) + kSkew}, Scope::local);
    const Index row = product_.row.index();
    const Expr element = builder_.at(copy, {(row / rows_.size) - rows_.first_tile(),
                                            (step.index() * rows_.size) + (row % rows_.size)});
    append(body, loop(step.name, 0, step.extent, [&](const Index& current) {
             return rows_.each_fixed_tile([&](const Index& row_tile, int64_t rows) {
               const Axis lane{"m", rows};
               const tile::Operation fill{
                   .axes = vectorised({lane}), .target = element, .value = product_.broadcast};
               return substitute(Block{fill},
                                 {{step.name, current},
                                  {product_.row.name, (row_tile * rows_.size) + lane.index()}});
             });
           }));
    product_.broadcast = element;
  }

  /// Indexes the panel operand by panel and lane, with zeros past the last column.
  void pad_panels() {
    const Index column = (panel_axis().index() * panels_.size) + lane_axis().index();
    // Narrow weights stay so in memory, and are widened in registers.
    const bool is_narrow = packed_ && !hardware_.scalable && is_narrow_load(product_.panel);
    const Expr stored = is_narrow ? product_.panel->operands[0] : product_.panel;
    const DType type = sum_type();
    product_.panel =
        guarded(Predicate::below(column, product_.column.extent),
                substitute(stored, {{product_.column.name, column}}), constant(stored.type(), 0.0));
    if (!packed_) return;
    Axes order{product_.batch, panel_axis()};
    order.insert(order.end(), depth().begin(), depth().end());
    order.push_back(lane_axis());
    product_.panel = cast(builder_.pack(product_.panel, order), type);
  }

  /// Evaluates one block of a panel of activations into local memory.
  tile::BufferId copy_panel(Block& body, Substitution values, const Axis& lane,
                            const Index& block) {
    const tile::BufferId copy =
        builder_.allocate(body, "panel", sum_type(), {blocks_.steps(), lane.extent}, Scope::local);
    const DepthBlocks::Loops loops = blocks_.loops(block, 1);
    for (const auto& [name, value] : loops.depth) values[name] = value;
    tile::Operation fill{.axes = loops.axes,
                         .target = builder_.at(copy, {loops.step, lane.index()}),
                         .value = substitute(product_.panel, values)};
    fill.axes.push_back({lane, tile::Mode::vector});
    body.emplace_back(std::move(fill));
    return copy;
  }

  /// One block of one panel, against all the task's rows.
  Block panel_block(const Index& panel, const Size& columns, const Index& block) {
    const bool reads_once = packed_ && rows_.tile_count() == 1;
    const DepthBlocks::Loops loops =
        blocks_.loops(block, schedule_["unroll"], reads_once && reads_in_streams(hardware_));
    const Axis lane{"n", padded_width(hardware_, largest(columns))};
    Substitution values = loops.depth;
    values["panel"] = panel;
    values[lane.name] = lane.index();
    Expr operand = substitute(product_.panel, values);
    Block body;
    if (!packed_) {
      const tile::BufferId copy = copy_panel(body, values, lane, block);
      operand = builder_.at(copy, {loops.step, lane.index()});
    }
    append(body, rows_.each_fixed_tile([&](const Index& row_tile, int64_t rows) {
      Block code;
      const RegisterTile tile(builder_, code, rows, lane.extent.value(), product_.nest.identity());
      values[product_.row.name] = (row_tile * rows_.size) + tile.row.index();
      values[product_.column.name] = (panel * panels_.size) + lane.index();
      tile::Operation multiply =
          tile.reduce(Reducer::sum, loops.axes, substitute(product_.broadcast, values) * operand);
      if (packed_ && schedule_["prefetch"] != 0) {
        multiply.prefetches = prefetch_next_block(
            hardware_, loads_in(operand).at(0),
            {loops.step, blocks_.steps(), width_, loops.axes.back().axis}, rows_, row_tile);
      }

      code.emplace_back(std::move(multiply));
      append(code, write_back(tile, values, columns, block));
      return code;
    }));
    return body;
  }

  /// Adds the tile to the sum of earlier blocks and, after the last, applies the epilogue.
  Block write_back(const RegisterTile& tile, const Substitution& values, const Size& columns,
                   const Index& block) const {
    const Nest nest = product_.nest.substitute(values);
    const tile::Operation finish = tile.map(nest.target, nest.result(tile.element), columns);
    if (!partial_) return {finish};

    const int64_t width = tile.column.extent.value();
    const Expr partial = builder_.at(
        *partial_, {values.at(product_.row.name) - rows_.task_start(), tile.column.index()});
    const tile::Operation save = tile.map(partial, tile.element, width);
    const Predicate is_last = Predicate::at_least(block, blocks_.count() - 1);
    Block code{tile::If{Predicate::at_least(block, 1),
                        {tile.map(tile.element, tile.element + partial, width)}}};
    if (has_long_epilogue()) {
      tile::Operation from_memory = tile.map(nest.target, nest.result(partial), columns);
      from_memory.axes[0].mode = tile::Mode::serial;
      append(code, {save, tile::If{is_last, {from_memory}}});
    } else {
      code.emplace_back(tile::If{is_last, {finish}, {save}});
    }
    return substitute(code, {});  // Drops the branches that one block decides.
  }

  KernelBuilder builder_;
  const Schedule& schedule_;
  const Hardware& hardware_;
  Product product_;
  Tiling rows_;
  Tiling panels_;
  DepthBlocks blocks_;
  int64_t width_;  ///< Of a panel, in whole vectors.
  bool packed_;
  std::optional<tile::BufferId> partial_;
};

/// The sizes that the choice of knobs depends on.
struct Sizes {
  int64_t batch, rows, columns, depth;
  int64_t input_elements;  ///< Of the broadcast operand, for one batch.
  bool packed;
  int64_t fewest_rows;  ///< The other counts are for the largest sizes.
  bool copies_rows;
};

Sizes sizes_of(const Problem& problem) {
  KernelBuilder builder(problem);
  const Product product = make_product(builder, problem);
  const int64_t depth = point_count(product.nest.reduce_axes);
  const int64_t batch = largest(product.batch.extent);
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
          can_pack(builder, product),
          std::max<int64_t>(product.row.extent.range().min, 1),
          !is_plain_load(product.broadcast) || has_scattered_depth(problem.hardware, product)};
}

Schedule schedule_for(const Hardware& hardware, const Sizes& sizes, TileShape shape,
                      bool by_columns) {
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
  const bool cold = by_columns || sizes.depth * sizes.columns * 4 > hardware.l2_bytes / 2;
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

/// With one tile of rows, threads have only the panels to share, and should get several each.
TileShape best_shape(const Hardware& hardware, const Sizes& sizes) {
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
  return schedule_for(problem.hardware, sizes, best_shape(problem.hardware, sizes), by_columns);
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

ScheduledKernel build(const Problem& problem, const Schedule& schedule) {
  return ContractionKernel(problem, schedule).build();
}

}  // namespace

ProductSizes main_sizes(const Problem& problem) {
  const Sizes sizes = sizes_of(problem);
  return {sizes.batch, sizes.rows, sizes.columns, sizes.depth};
}

FamilySchedules schedules() { return {initial, vary, build}; }

}  // namespace sunward::contraction_family
