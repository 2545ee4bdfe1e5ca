// The winograd family. The output is cut into patches, of `side` by `side` pixels under a 3x3
// window. A task spreads its patches' inputs to as many points, multiplies at each point by weights
// that were transformed once, and turns the products back into pixels, all within its own cache.
// The other knobs mean what they do for a contraction, whose rows are patches here.
//
// Every output of a patch gets rounding errors from all its inputs. So a task first measures each
// patch, and computes one directly if some window is much weaker than the whole, or not finite.
//
// Weights that are not constant are measured and transformed by each task, for its own panels. The
// tasks are then few: `block_tasks` of them share out the blocks of `task_tiles`.

#include "sunward/compiler/rewrite/winograd.h"

#include <algorithm>
#include <cmath>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/variable_weights.h"
#include "sunward/compiler/schedule/families.h"
#include "sunward/compiler/schedule/nest.h"
#include "sunward/compiler/schedule/tiling.h"
#include "sunward/compiler/schedule/winograd_filters.h"
#include "sunward/compiler/schedule/winograd_patches.h"
#include "sunward/compiler/schedule/winograd_transforms.h"
#include "sunward/core/base/integers.h"

namespace sunward::winograd_family {
namespace {

using tile::Block;
using tile::Scope;
using winograd::Values;

WinogradShape shape_of(const Problem& problem) {
  return find_winograd(problem.plan.graph, problem.group.stages[0].node).value();
}

bool has_constant_weights(const Problem& problem) {
  const Graph& graph = problem.plan.graph;
  return is_constant(graph, find_contraction(graph, problem.group.stages[0].node)->panel);
}

/// What a kernel reads of the weights.
struct Weights {
  Expr transformed;  ///< By panel, point, input and lane.
  Expr plain;        ///< By panel, the axes of a window, and lane.
  Expr share;        ///< By channel.
  std::optional<Expr> are_unfit;
};

class WinogradKernel {
 public:
  using Grid = std::function<Expr(int64_t y, int64_t x)>;
  using Transform = std::function<Values(const Values&, const WinogradLine&)>;

  WinogradKernel(const Problem& problem, const Schedule& schedule)
      : problem_(problem),
        schedule_(schedule),
        builder_(problem),
        nest_(make_plain_nest(builder_, problem)),
        shape_(shape_of(problem)),
        hardware_(problem.hardware),
        side_(schedule["side"]),
        down_(shape_.lines[0]),
        across_(shape_.lines[1]),
        image_{nest_, shape_, side_},
        input_{"input", shape_.inputs()},
        prefetch_(schedule["prefetch"] != 0),
        point_{"point", shape_.points(side_)},
        patches_("tile", shape_.patch_count(side_), schedule["rows"], schedule["task_tiles"]),
        panels_("panel", shape_.outputs(), tile_width(hardware_, schedule),
                schedule["task_panels"]),
        width_(padded_width(hardware_, panels_.size)) {}

  ScheduledKernel build() {
    Block body;
    const int64_t patches = patches_.task_extent();
    spread_ = builder_.allocate(body, "spread", DType::f32,
                                {point_.extent, (patches * shape_.inputs()) + kSkew}, Scope::local);
    products_ = builder_.allocate(body, "products", DType::f32, {patches, point_.extent, width_},
                                  Scope::local);
    pixels_ =
        builder_.allocate(body, "pixels", DType::f32,
                          {down_.outputs(side_), across_.outputs(side_), width_}, Scope::local);
    uneven_ = builder_.allocate(body, "uneven", DType::boolean, {patches}, Scope::local);
    Axis patch_task = patches_.task;
    if (has_constant_weights(problem_)) {
      weights_ = {pack_weights(), pack_plain_weights(), pack_shares()};
      append(body, convolve_block());
    } else {
      weights_ = transform_weights(body);
      const auto blocks =
          Tiling::over_tasks("block", patch_task.extent, 1, schedule_["block_tasks"]);
      append(body, blocks.each_element([&](const Index& block) {
        return substitute(convolve_block(), {{patches_.task.name, block}});
      }));
      patch_task = blocks.task;
    }
    ScheduledKernel scheduled = builder_.finish({patch_task, panels_.task}, body);
    scheduled.multiply_adds = shape_.multiply_adds(side_);
    return scheduled;
  }

 private:
  Block convolve_block() {
    Block body = patches_.each_element([&](const Index& patch) {
      const Expr flag = is_uneven(patch);
      Block block = winograd::flag_if_uneven(builder_, image_, patch, weights_.share, flag);
      if (weights_.are_unfit)
        block.emplace_back(tile::store(flag, apply(Op::bit_or, flag, *weights_.are_unfit)));
      append(block, spread_patch(patch));
      return block;
    });
    append(body, panels_.each_fixed_tile([&](const Index& panel, int64_t columns) {
      Block block = loop(point_.name, 0, point_.extent, [&](const Index&) {
        return multiply(substitute(weights_.transformed, {{panels_.name, panel}}),
                        padded_width(hardware_, columns));
      });
      append(block, patches_.each_element(
                        [&](const Index& patch) { return finish_patch(patch, panel, columns); }));
      return block;
    }));
    return body;
  }

  /// How many of `count` elements are transformed together. Lowering cuts up a scalable vector.
  int64_t lanes_for(int64_t count) const { return hardware_.scalable ? count : hardware_.lanes; }

  Expr spread_at(const Index& point, const Index& patch, const Index& input) const {
    return builder_.at(spread_,
                       {point, ((patch - patches_.task_start()) * shape_.inputs()) + input});
  }

  Expr product_at(const Index& point, const Index& patch, const Index& column) const {
    return builder_.at(products_, {patch - patches_.task_start(), point, column});
  }

  Axis panel_axis() const { return {panels_.name, panels_.tile_count()}; }
  Axis lane_axis() const { return {"n", width_}; }

  /// The weight in a lane of a panel, or zero past the last output.
  Expr weight_in_panel() const {
    const Index column = (panel_axis().index() * panels_.size) + lane_axis().index();
    return guarded(Predicate::below(column, shape_.outputs()),
                   substitute(nest_.term->operands[1], {{nest_.axes[1].name, column}}), Expr());
  }

  Expr pack_weights() {
    const Axes taps = image_.transformed_taps();
    const Expr weight =
        substitute(weight_in_panel(),
                   assign(shape_.depth, unflatten(input_.index(), extents_of(shape_.depth))));
    Axes entry = taps;
    entry.insert(entry.begin(), point_);
    const Expr factor = builder_.at(builder_.table(winograd::weight_table(shape_.lines, side_)),
                                    {flatten(indices_of(entry), extents_of(entry))});
    return builder_.pack(weight * factor, {panel_axis(), point_, input_, lane_axis()}, taps);
  }

  /// All the axes of a window, with the channels last.
  Axes window_axes() const {
    Axes axes = image_.transformed_taps();
    axes.insert(axes.end(), shape_.depth.begin(), shape_.depth.end());
    return axes;
  }

  Expr pack_plain_weights() {
    Axes axes = window_axes();
    axes.insert(axes.begin(), panel_axis());
    axes.push_back(lane_axis());
    return builder_.pack(weight_in_panel(), axes);
  }

  Expr pack_shares() {
    const Axis& channel = shape_.depth.back();
    const std::vector<double> values =
        channel_shares(problem_.plan.graph, problem_.group.stages[0].node).value();
    const Array shares = Array::of_reals(DType::f32, {std::ssize(values)}, values);
    return builder_.pack(builder_.at(builder_.table(shares), {channel.index()}), {channel});
  }

  /// Adds to `task` the statements that prepare its panels of weights that are not constant.
  Weights transform_weights(Block& task) {
    const int64_t pitch = (shape_.inputs() * width_) + kSkew;
    const tile::BufferId buffer =
        builder_.allocate(task, "weights", DType::f32,
                          {largest(panels_.per_task) * point_.extent * pitch}, Scope::local);
    const Index matrix =
        ((panel_axis().index() - panels_.first_tile()) * point_.extent) + point_.index();
    const Expr transformed =
        builder_.at(buffer, {(matrix * pitch) + (input_.index() * width_) + lane_axis().index()});
    const winograd::FilterMeter meter(builder_, task, shape_, width_);
    append(task, panels_.each_fixed_tile([&](const Index& panel, int64_t count) {
      const int64_t columns = padded_width(hardware_, count);
      const Axis lane{"n", lanes_for(columns)};
      Block block = meter.start_panel(columns);
      append(block, loop(input_.name, 0, input_.extent, [&](const Index&) {
               return loop("vector", 0, columns / lane.extent, [&](const Index& vector) {
                 return transform_filters(transformed, meter, panel,
                                          (vector * lane.extent) + lane.index(), lane);
               });
             }));
      append(block, meter.end_panel(columns));
      return block;
    }));
    append(task, meter.finish());
    return {transformed, weight_in_panel(), meter.share(shape_.depth.back().index()),
            meter.is_unfit()};
  }

  /// For the current input, and one vector of a panel's columns.
  Block transform_filters(const Expr& transformed, const winograd::FilterMeter& meter,
                          const Index& panel, const Index& column, const Axis& lane) {
    Substitution place = assign(shape_.depth, unflatten(input_.index(), extents_of(shape_.depth)));
    place.insert({{panels_.name, panel}, {lane.name, column}});
    const Expr weight = substitute(weight_in_panel(), place);
    const Grid tap = [&](int64_t y, int64_t x) {
      return substitute(weight, assign(image_.transformed_taps(), {y, x}));
    };
    const Grid point = [&](int64_t y, int64_t x) {
      place[point_.name] = (y * across_.span(side_)) + x;
      return substitute(transformed, place);
    };
    Values taps;
    for (int64_t i = 0; i < down_.taps * across_.taps; ++i)
      taps.push_back(tap(i / across_.taps, i % across_.taps));
    Block block = meter.add(taps, input_.index(), column, lane);
    const auto weigh = [&](const Values& values, const WinogradLine& line) {
      return winograd::weigh(values, line.span(side_));
    };
    append(block, transform_grid(weigh, tap, {down_.taps, across_.taps}, point, lane));
    return block;
  }

  Expr is_uneven(const Index& patch) const {
    return builder_.at(uneven_, {patch - patches_.task_start()});
  }

  /// Replaces the pixels of an uneven patch by direct sums. Lowering skips this for any other.
  Block recompute_patch(const Index& patch, const Index& panel, int64_t columns) {
    const Axis y{"line", down_.outputs(side_)};
    Block line;
    const RegisterTile tile(builder_, line, across_.outputs(side_), columns, Expr());
    Indices at = image_.place(patch, y.index(), tile.row.index(), 0);
    const Axes taps = image_.transformed_taps();
    at[down_.dim] = at[down_.dim] + taps[0].index();
    at[across_.dim] = at[across_.dim] + taps[1].index();
    const auto pixel = image_.pixel_at(at);
    const Expr weight = substitute(
        weights_.plain, {{panels_.name, panel}, {lane_axis().name, tile.column.index()}});
    tile::Operation product =
        tile.reduce(Reducer::sum, serial(window_axes()), pixel.value * weight);
    product.domain = pixel.exists;
    const Expr result = builder_.at(pixels_, {y.index(), tile.row.index(), tile.column.index()});
    append(line,
           {product, tile.map(result, select(is_uneven(patch), tile.element, result), columns)});
    return {tile::For{y.name, 0, y.extent, false, line}};
  }

  /// target = `transform` down the columns of `source`, and then along the rows, for one vector.
  Block transform_grid(const Transform& transform, const Grid& source,
                       const std::array<int64_t, 2>& extents, const Grid& target,
                       const Axis& lane) {
    Block block;
    const auto held = builder_.allocate(
        block, "half", DType::f32, {down_.span(side_), extents[1], lane.extent}, Scope::registers);
    const Grid half = [&](int64_t y, int64_t x) { return builder_.at(held, {y, x, lane.index()}); };
    const auto along = [&](const WinogradLine& line, const auto& from, const auto& to) {
      Values values;
      for (int64_t i = 0; i < extents.at(line.dim - down_.dim); ++i) values.push_back(from(i));
      values = transform(values, line);
      for (int64_t i = 0; i < std::ssize(values); ++i) {
        block.emplace_back(
            tile::Operation{.axes = vectorised({lane}), .target = to(i), .value = values[i]});
      }
      return std::ssize(values);
    };
    int64_t rows = 0;
    for (int64_t x = 0; x < extents[1]; ++x) {
      rows = along(
          down_, [&](int64_t y) { return source(y, x); }, [&](int64_t y) { return half(y, x); });
    }
    for (int64_t y = 0; y < rows; ++y) {
      along(
          across_, [&](int64_t x) { return half(y, x); }, [&](int64_t x) { return target(y, x); });
    }
    return block;
  }

  Block transform_patch(const Transform& transform, const Grid& source, const Grid& target,
                        const Axis& lane) {
    return transform_grid(transform, source, {down_.span(side_), across_.span(side_)}, target,
                          lane);
  }

  Block spread_patch(const Index& patch) {
    const int64_t count = shape_.depth.back().extent.value();
    const Tiling channels("channels", count, lanes_for(count), count);
    const Shape other_taps = extents_of({shape_.depth.begin(), shape_.depth.end() - 1});
    return loop("tap", 0, product(other_taps), [&](const Index& tap) {
      return channels.each_fixed_tile([&](const Index& vector, int64_t lanes) {
        const Axis lane{"n", lanes};
        Indices depth = unflatten(tap, other_taps);
        depth.push_back((vector * channels.size) + lane.index());
        return spread_vector(patch, depth, lane);
      });
    });
  }

  Block spread_vector(const Index& patch, const Indices& depth, const Axis& lane) {
    const Grid pixel = [&](int64_t y, int64_t x) {
      const auto [value, exists] = image_.pixel_at(image_.place(patch, y, x, 0));
      return substitute(guarded(exists, value, Expr()), assign(shape_.depth, depth));
    };
    const Grid point = [&](int64_t y, int64_t x) {
      return spread_at((y * across_.span(side_)) + x, patch,
                       flatten(depth, extents_of(shape_.depth)));
    };
    const auto spread = [](const Values& inputs, const WinogradLine&) {
      return winograd::spread(inputs);
    };
    return transform_patch(spread, pixel, point, lane);
  }

  /// At one point, for one panel.
  Block multiply(const Expr& weights, int64_t columns) {
    return patches_.each_fixed_tile([&](const Index& row_tile, int64_t rows) {
      Block block;
      const RegisterTile tile(builder_, block, rows, columns, Expr());
      const Index patch = (row_tile * patches_.size) + tile.row.index();
      tile::Operation product =
          tile.reduce(Reducer::sum, serial({input_}),
                      spread_at(point_.index(), patch, input_.index()) * weights);
      if (prefetch_) {
        product.prefetches = prefetch_next_block(
            hardware_, weights, {input_.index(), shape_.inputs(), width_, Axis{"u", 1}}, patches_,
            row_tile);
      }
      append(block, {product, tile.map(product_at(point_.index(), patch, tile.column.index()),
                                       tile.element, columns)});
      return block;
    });
  }

  Block finish_patch(const Index& patch, const Index& panel, int64_t columns) {
    const int64_t lanes = lanes_for(columns);
    Block block = loop("vector", 0, ceil_div(columns, lanes), [&](const Index& vector) {
      const Axis lane{"n", lanes};
      const Index column = (vector * lanes) + lane.index();
      return transform_patch(
          [&](const Values& products, const WinogradLine& line) {
            return winograd::finish(products, line.outputs(side_));
          },
          [&](int64_t y, int64_t x) {
            return product_at((y * across_.span(side_)) + x, patch, column);
          },
          [&](int64_t y, int64_t x) { return builder_.at(pixels_, {y, x, column}); }, lane);
    });
    append(block, recompute_patch(patch, panel, padded_width(hardware_, columns)));
    const Axes within{{"y", down_.outputs(side_)}, {"x", across_.outputs(side_)}, {"n", columns}};
    const Indices at = indices_of(within);
    const Indices position = image_.place(patch, at[0], at[1], (panel * panels_.size) + at[2]);
    const Nest part = nest_.substitute(assign(nest_.axes, position));
    block.emplace_back(tile::Operation{.axes = vectorised(within),
                                       .domain = image_.is_inside(position, /*is_input=*/false),
                                       .target = part.target,
                                       .value = part.result(builder_.at(pixels_, at))});
    return block;
  }

  const Problem& problem_;
  const Schedule& schedule_;
  KernelBuilder builder_;
  Nest nest_;
  WinogradShape shape_;
  const Hardware& hardware_;
  int64_t side_;
  WinogradLine down_;
  WinogradLine across_;
  winograd::Patches image_;
  Axis input_;
  bool prefetch_;
  Axis point_;
  Tiling patches_;
  Tiling panels_;
  int64_t width_;
  Weights weights_;
  tile::BufferId spread_ = 0;
  tile::BufferId products_ = 0;
  tile::BufferId pixels_ = 0;
  tile::BufferId uneven_ = 0;
};

/// Tasks that suit the fewest patches suit more, as long as those fill a few register tiles.
int64_t patches_to_plan_for(const Size& patches) {
  return std::max(patches.range().min, std::min<int64_t>(largest(patches), 18));
}

/// The tasks along the patches and along the panels, for weights that are not constant. The first
/// each transform the weights again, and the second the inputs, at about the same cost for each.
std::pair<int64_t, int64_t> split_with_transforms(const Hardware& hardware, int64_t patches,
                                                  int64_t outputs, int64_t weight_bytes) {
  constexpr double kCostOfTransform = 12;  // In multiplies, as a share of the next.
  constexpr double kCheap = 0.06;
  const int64_t fewest_panel_tasks = ceil_div(weight_bytes, 10 * hardware.l2_bytes);
  std::pair<int64_t, int64_t> best{1, round_up(fewest_panel_tasks, hardware.threads)};
  double least = HUGE_VAL;
  // More tasks even out the threads' progress, so they win as long as they are cheap.
  for (const int64_t tasks : {hardware.threads, 2 * hardware.threads, 4 * hardware.threads}) {
    for (int64_t by_panels = tasks; by_panels >= fewest_panel_tasks; --by_panels) {
      if (tasks % by_panels != 0) continue;
      const int64_t by_patches = tasks / by_panels;
      const double cost =
          kCostOfTransform * ((static_cast<double>(by_patches - 1) / static_cast<double>(patches)) +
                              (static_cast<double>(by_panels - 1) / static_cast<double>(outputs)));
      if (cost >= least && (cost > kCheap || hardware.threads == 1)) continue;
      least = cost;
      best = {by_patches, by_panels};
    }
  }
  return best;
}

Schedule schedule_with_transforms(const Problem& problem, int64_t side, size_t shape_rank) {
  constexpr int64_t kMostInBlock = 36;
  const Hardware& hardware = problem.hardware;
  const WinogradShape shape = shape_of(problem);
  const Size count = shape.patch_count(side);
  const int64_t patches = std::min(largest(count), kUsualBatch * patches_to_plan_for(count));
  const auto [block_tasks, panel_tasks] =
      split_with_transforms(hardware, patches, shape.outputs(),
                            4 * shape.points(side) * shape.inputs() * shape.outputs());
  const int64_t own = ceil_div(patches, block_tasks);
  const int64_t in_block = ceil_div(own, ceil_div(own, kMostInBlock));
  const std::vector<TileShape> shapes =
      rank_tile_shapes(hardware, own, shape.outputs(), panel_tasks);
  const TileShape tile = shapes[std::min(shape_rank, shapes.size() - 1)];
  const int64_t panels = ceil_div(shape.outputs(), tile_width(hardware, tile.vectors));
  return {{{"side", side},
           {"rows", tile.rows},
           {vectors_knob(hardware), tile.vectors},
           {"task_tiles", ceil_div(in_block, tile.rows)},
           {"task_panels", ceil_div(panels, panel_tasks)},
           {"block_tasks", block_tasks},
           {"prefetch", hardware.scalable ? 0 : 1}}};
}

Schedule schedule_for(const Problem& problem, int64_t side, size_t shape_rank) {
  if (!has_constant_weights(problem)) return schedule_with_transforms(problem, side, shape_rank);
  const Hardware& hardware = problem.hardware;
  const WinogradShape shape = shape_of(problem);
  const int64_t patches = patches_to_plan_for(shape.patch_count(side));
  constexpr int64_t kFewestPatches = 24;
  const bool shares_rows = patches >= kFewestPatches * hardware.threads;
  const std::vector<TileShape> shapes =
      rank_tile_shapes(hardware, patches, shape.outputs(), shares_rows ? 1 : hardware.threads);
  const TileShape tile = shapes[std::min(shape_rank, shapes.size() - 1)];
  const int64_t width = tile_width(hardware, tile.vectors);
  const int64_t points = shape.points(side);
  const int64_t tiles = ceil_div(patches, tile.rows);
  const int64_t panels = ceil_div(shape.outputs(), width);

  // Every task of rows fetches all the weights, and every task of panels spreads all the inputs.
  // So a task takes as many patches as its cache holds, and threads share out the smaller cost.
  const int64_t cached = hardware.l2_bytes / 2 / (4 * points * (shape.inputs() + width));
  int64_t row_tasks = ceil_div(patches, std::max(cached, 2 * kFewestPatches + 2));
  if (shares_rows) {
    row_tasks = round_up(ceil_div(patches, std::max(cached, kFewestPatches + 2)), hardware.threads);
  }
  const int64_t task_tiles = ceil_div(tiles, row_tasks);
  const int64_t panel_tasks = ceil_div(hardware.threads, ceil_div(tiles, task_tiles));
  return {{{"side", side},
           {"rows", tile.rows},
           {vectors_knob(hardware), tile.vectors},
           {"task_tiles", task_tiles},
           {"task_panels", ceil_div(panels, panel_tasks)},
           {"prefetch", hardware.scalable ? 0 : 1}}};
}

Schedule initial(const Problem& problem) {
  return schedule_for(problem, shape_of(problem).best_side(), 0);
}

std::vector<Schedule> vary(const Problem& problem, const Schedule& current) {
  const int64_t side = current["side"];
  const int64_t tiles = current["task_tiles"];
  const int64_t panels = current["task_panels"];
  if (problem.hardware.ignores_caches) {
    return {schedule_for(problem, side, 1), schedule_for(problem, side == 2 ? 4 : 2, 0),
            schedule_for(problem, side, 2), schedule_for(problem, side, 3)};
  }
  return {current.with("task_tiles", ceil_div(tiles, 2)),
          schedule_for(problem, side, 1),
          current.with("task_tiles", 2 * tiles).with("task_panels", ceil_div(panels, 2)),
          schedule_for(problem, side == 2 ? 4 : 2, 0),
          current.with("prefetch", 1 - current["prefetch"]),
          schedule_for(problem, side, 2),
          current.with("task_panels", ceil_div(panels, 2)),
          schedule_for(problem, side, 3)};
}

ScheduledKernel build(const Problem& problem, const Schedule& schedule) {
  return WinogradKernel(problem, schedule).build();
}

}  // namespace

FamilySchedules schedules() { return {initial, vary, build}; }

}  // namespace sunward::winograd_family
