#include "sunward/compiler/schedule/product_kernel.h"

#include <algorithm>
#include <numeric>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/grouped_product.h"
#include "sunward/compiler/schedule/product.h"
#include "sunward/compiler/schedule/tiling.h"
#include "sunward/core/base/integers.h"

namespace sunward::contraction_family {
namespace {

using tile::Block;
using tile::Scope;

/// A longer epilogue runs as a loop over the tile in memory, to keep the code small.
constexpr int64_t kLongestUnrolledEpilogue = 10;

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
    // An empty group still has its zeros to write.
    if (outer_.back().reads_tables()) outer_.back() = max(outer_.back(), 1);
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

/// Whether the weights are of a narrower type than the formula that reads them.
bool stays_narrow(const Expr& panel) {
  const std::vector<Expr> reads = loads_in(panel);
  return std::ranges::all_of(reads, is_plain_load) &&
         std::ranges::any_of(
             reads, [&](const Expr& read) { return size_of(read.type()) < size_of(panel.type()); });
}

class ContractionKernel {
 public:
  ContractionKernel(const Problem& problem, const Schedule& schedule)
      : builder_(problem),
        schedule_(schedule),
        hardware_(problem.hardware),
        product_(make_product(builder_, problem)),
        rows_("tile", product_.row.extent, schedule["rows"], schedule["task_tiles"]),
        panels_("panel", product_.column.extent, panel_width(), schedule["task_panels"]),
        blocks_(product_.nest.reduce_axes, schedule["depth"]),
        width_(padded_width(hardware_, panels_.size)),
        packed_(can_pack(builder_, product_)),
        blocks_first_(schedule.knobs.contains("blocks_first")) {}

  ScheduledKernel build() {
    Block body;
    if (has_scattered_depth(hardware_, product_) && blocks_first_) {
      block_rows_ = allocate_tiles(body, block_step());
    } else if (has_scattered_depth(hardware_, product_)) {
      const Expr element = allocate_tiles(body, depth()[0]);
      append(body, copy_tiles(element, depth()[0], product_.broadcast));
      product_.broadcast = element;
    } else if (!reads_in_place()) {
      copy_rows(body);
    }
    pad_panels();
    if (largest(blocks_.count()) > 1 || has_long_epilogue()) {
      Shape shape{rows_.task_extent(), width_};
      if (blocks_first_) shape[0] = shape[0] * largest(panels_.per_task);
      partial_ = builder_.allocate(body, "partial", sum_type(), shape, Scope::local);
    }
    append(body, blocks_first_ ? all_blocks() : all_panels());
    Axes grid{rows_.task, panels_.task};
    if (schedule_["by_columns"] != 0) std::swap(grid[0], grid[1]);
    return builder_.finish(product_.with_batches(grid), body);
  }

 private:
  /// A scalable vector could not cross from one of a group's panels to the next.
  int64_t panel_width() const {
    const bool is_laid_out = product_.group && !can_pack(builder_, product_);
    return is_laid_out && hardware_.scalable ? kGroupPanel : tile_width(hardware_, schedule_);
  }

  DType sum_type() const { return product_.panel.type(); }
  const Axes& depth() const { return product_.nest.reduce_axes; }
  Axis panel_axis() const { return {"panel", panels_.tile_count()}; }
  Axis lane_axis() const { return {"n", width_}; }
  Axis block_step() const { return {"step", blocks_.steps()}; }
  bool has_long_epilogue() const {
    // A compiler would keep the constants of a rounding in the tile's registers.
    return operation_count(product_.nest.epilogue) > kLongestUnrolledEpilogue ||
           std::ranges::any_of(post_order(product_.nest.epilogue), [](const Expr& part) {
             return part->kind == ExprNode::Kind::cast && size_of(part.type()) < 4;
           });
  }

  /// Activations are copied. So are narrow weights, if enough tiles of rows would each unpack them.
  bool copies_panels() const {
    constexpr int64_t kWorthACopy = 16;
    if (!packed_ || product_.group) return !product_.group;
    return !product_.panel->is_load() && !hardware_.scalable && largest(rows_.per_task) > 2 &&
           operation_count(product_.panel) * largest(rows_.per_task) >= kWorthACopy;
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

  /// Memory for such a copy with the rows of a tile side by side, as they lie in the operand.
  Expr allocate_tiles(Block& body, const Axis& step) {
    const tile::BufferId copy = builder_.allocate(
        body, "rows", sum_type(),
        {largest(rows_.per_task), (largest(step.extent) * rows_.size) + kSkew}, Scope::local);
    const Index row = product_.row.index();
    return builder_.at(copy, {(row / rows_.size) - rows_.first_tile(),
                              (step.index() * rows_.size) + (row % rows_.size)});
  }

  Block copy_tiles(const Expr& element, const Axis& step, const Expr& value) const {
    return loop(step.name, 0, step.extent, [&](const Index& current) {
      return rows_.each_fixed_tile([&](const Index& row_tile, int64_t rows) {
        const Axis lane{"m", rows};
        const tile::Operation fill{.axes = vectorised({lane}), .target = element, .value = value};
        return substitute(
            Block{fill},
            {{step.name, current}, {product_.row.name, (row_tile * rows_.size) + lane.index()}});
      });
    });
  }

  /// Indexes the panel operand by panel and lane, with zeros past the last column.
  void pad_panels() {
    const Index column = (panel_axis().index() * panels_.size) + lane_axis().index();
    const Predicate inside = Predicate::below(column, product_.column.extent);
    const Expr panel = substitute(product_.panel, {{product_.column.name, column}});
    product_.panel = guarded(inside, panel, constant(sum_type(), 0.0));
    if (!packed_) return;
    Axes order{product_.batch, panel_axis()};
    order.insert(order.end(), depth().begin(), depth().end());
    order.push_back(lane_axis());
    // RISC-V's printer has vectors of f32 alone.
    product_.panel = stays_narrow(panel) && !hardware_.scalable
                         ? pack_each_load(builder_, panel, order, inside)
                         : builder_.pack(product_.panel, order);
  }

  /// Evaluates one block of a panel into local memory.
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

  /// A call with one tile of rows reads each weight once, so a copy would only delay it. The sums
  /// are the same either way.
  Block all_panels() {
    const auto multiply = [&](bool copies) {
      return panels_.each_tile([&](const Index& panel, const Size& columns) {
        return loop("block", 0, blocks_.count(),
                    [&](const Index& block) { return panel_block(panel, columns, block, copies); });
      });
    };
    const Predicate has_many = Predicate::below(rows_.size, product_.row.extent);
    if (!packed_ || !copies_panels() || has_many.always()) return multiply(copies_panels());
    return {tile::If{has_many, multiply(true), multiply(false)}};
  }

  /// A block of the rows stays in the cache while it meets every panel.
  Block all_blocks() {
    return loop("block", 0, blocks_.count(), [&](const Index& block) {
      Block body;
      if (block_rows_) {
        const Index first = block * blocks_.steps();
        const Axis step{block_step().name, min(blocks_.steps(), depth()[0].extent - first)};
        body = copy_tiles(
            *block_rows_, step,
            substitute(product_.broadcast, {{depth()[0].name, first + block_step().index()}}));
      }
      append(body, panels_.each_tile([&](const Index& panel, const Size& columns) {
        return panel_block(panel, columns, block, /*copies=*/true);
      }));
      return body;
    });
  }

  /// Each tile of rows fetches its share of what the next panel's copy will read. The copy would
  /// otherwise wait for memory, since its lines lie too far apart for the core to foresee.
  Block fetch_next_panel(const Index& panel, const Index& block, const Index& row_tile) const {
    const std::vector<Expr> reads = loads_in(product_.panel);
    if (depth().size() > 1 || reads.empty() || !reads[0]->operands.empty()) return {};
    const Index& address = reads[0]->indices[0];
    const int64_t line = tile::kLine * size_of(DType::f32) / size_of(reads[0].type());
    const bool is_transposed = address.stride_of(depth()[0].name) == 1;
    const int64_t runs = is_transposed ? width_ : blocks_.steps();
    const int64_t share = ceil_div(runs, largest(rows_.per_task));
    return loop("run", 0, share, [&](const Index& own) {
      return loop("line", 0, ceil_div(is_transposed ? blocks_.steps() : width_, line),
                  [&](const Index& part) {
                    Index lane = ((row_tile - rows_.first_tile()) * share) + own;
                    Index step = part * line;
                    if (!is_transposed) std::swap(lane, step);
                    const Substitution place{{panel_axis().name, panel + 1},
                                             {lane_axis().name, lane},
                                             {depth()[0].name, (block * blocks_.steps()) + step}};
                    return Block{tile::Prefetch{
                        load(reads[0]->source, reads[0].type(), {address.substitute(place)})}};
                  });
    });
  }

  /// One block of one panel, against all the task's rows.
  Block panel_block(const Index& panel, const Size& columns, const Index& block, bool copies) {
    const bool reads_once = packed_ && rows_.tile_count() == 1;
    const DepthBlocks::Loops loops =
        blocks_.loops(block, schedule_["unroll"], reads_once && reads_in_streams(hardware_));
    const Axis lane{"n", padded_width(hardware_, largest(columns))};
    Substitution values = loops.depth;
    values["panel"] = panel;
    if (block_rows_) values[block_step().name] = loops.step;
    values[lane.name] = lane.index();
    const Expr stored = substitute(product_.panel, values);
    Expr operand = stored;
    Block body;
    if (copies) {
      const tile::BufferId copy = copy_panel(body, values, lane, block);
      operand = builder_.at(copy, {loops.step, lane.index()});
    }
    append(body, rows_.each_fixed_tile([&](const Index& row_tile, int64_t rows) {
      Block code;
      if (blocks_first_ && schedule_["prefetch"] != 0)
        code = fetch_next_panel(panel, block, row_tile);
      const RegisterTile tile(builder_, code, rows, lane.extent.value(), product_.nest.identity());
      values[product_.row.name] = (row_tile * rows_.size) + tile.row.index();
      values[product_.column.name] = (panel * panels_.size) + lane.index();
      tile::Operation multiply =
          tile.reduce(Reducer::sum, loops.axes,
                      substitute(block_rows_.value_or(product_.broadcast), values) * operand);
      if (schedule_["prefetch"] != 0 && copies == copies_panels())
        multiply.prefetches = fetch_ahead(stored, loops, row_tile);
      append(code, product_.in_groups(multiply, row_tile * rows_.size));
      append(code, write_back(tile, values, columns, block));
      return code;
    }));
    return body;
  }

  std::vector<Expr> fetch_ahead(const Expr& operand, const DepthBlocks::Loops& loops,
                                const Index& row_tile) const {
    if (!packed_ && !product_.group) return {};
    const WeightBlock block{loops.step, blocks_.steps(), width_, loops.axes.back().axis};
    if (!product_.group)
      return prefetch_next_block(hardware_, loads_in(operand).at(0), block, rows_, row_tile);
    // How many tiles a group has is not known, so any few that follow one another fetch it all.
    constexpr int64_t kTiles = 4;
    const Tiling few("few", kTiles, 1, kTiles);
    const Expr weights = loads_in(operand).at(0);
    return prefetch_next_block(hardware_, load(weights->source, weights.type(), weights->indices),
                               block, few, row_tile % kTiles);
  }

  /// Adds the tile to the sum of earlier blocks and, after the last, applies the epilogue.
  Block write_back(const RegisterTile& tile, const Substitution& values, const Size& columns,
                   const Index& block) const {
    const Nest nest = product_.nest.substitute(values);
    const tile::Operation finish = tile.map(nest.target, nest.result(tile.element), columns);
    if (!partial_) return {finish};

    const int64_t width = tile.column.extent.value();
    Index row = values.at(product_.row.name) - rows_.task_start();
    if (blocks_first_)
      row = row + ((values.at("panel") - panels_.first_tile()) * rows_.task_extent());
    const Expr partial = builder_.at(*partial_, {row, tile.column.index()});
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
  bool blocks_first_;
  /// Set if each block copies its tiles of rows: the element of that, by row and `block_step()`.
  std::optional<Expr> block_rows_;
  std::optional<tile::BufferId> partial_;
};

}  // namespace

ScheduledKernel build(const Problem& problem, const Schedule& schedule) {
  return ContractionKernel(problem, schedule).build();
}

}  // namespace sunward::contraction_family
