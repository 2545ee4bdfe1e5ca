#include "sunward/compiler/schedule/tiling.h"

#include <algorithm>
#include <numeric>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/core/base/integers.h"

namespace sunward {
namespace {

using tile::Block;
using tile::Mode;

/// Rows beyond this have no address register of their own, and collide in the first cache.
constexpr int64_t kMostRows = 8;
constexpr int64_t kMostVectors = 8;

/// For one step of the reduction, on a core with two multiply-add units and two load ports.
double step_cycles(int64_t rows, int64_t vectors) {
  constexpr double kLatency = 4;
  // Vectors come from further away than the broadcast values do.
  constexpr double kVectorLoad = 0.5;
  constexpr double kScalarLoad = 0.15;
  if (rows == 0 || vectors == 0) return 0;
  const auto r = static_cast<double>(rows);
  const auto v = static_cast<double>(vectors);
  return std::max({r * v / 2, (r + v) / 2, kLatency}) + (kVectorLoad * v) + (kScalarLoad * r);
}

/// A row is one group of registers, and a group costs its size however few lanes are in use.
std::vector<std::pair<double, TileShape>> scalable_shapes(const Hardware& hardware, int64_t rows,
                                                          int64_t columns) {
  constexpr int64_t kMostScalableRows = 12;
  constexpr double kLatency = 6;
  constexpr double kRowOverhead = 0.8;
  std::vector<std::pair<double, TileShape>> shapes;
  for (const int64_t lmul : {4, 2, 8, 1}) {
    // Two groups are left, for the panel's next row or for an epilogue's mask and operand.
    const int64_t most = std::min({rows, (hardware.registers / lmul) - 2, kMostScalableRows});
    const auto step = [&](int64_t height) {
      const auto busy = static_cast<double>((height + 1) * lmul);
      return height == 0 ? 0
                         : std::max(busy, kLatency) + (kRowOverhead * static_cast<double>(height));
    };
    const auto strips = static_cast<double>(ceil_div(columns, lmul * hardware.lanes));
    for (int64_t r = 1; r <= most; ++r) {
      const int64_t whole = rows / r;
      shapes.push_back(
          {strips * ((static_cast<double>(whole) * step(r)) + step(rows % r)), {r, lmul}});
    }
  }
  return shapes;
}

std::vector<std::pair<double, TileShape>> fixed_shapes(const Hardware& hardware, int64_t rows,
                                                       int64_t columns, int64_t sharers) {
  const int64_t vectors = ceil_div(columns, hardware.lanes);
  std::vector<std::pair<double, TileShape>> ranked;
  for (int64_t v = 1; v <= std::min(vectors, kMostVectors); ++v) {
    for (int64_t r = 1; r <= std::min(rows, kMostRows); ++r) {
      if ((r * v) + (r > 1 ? v : 0) + 1 > hardware.registers) continue;
      const auto strip = [&](int64_t width) {
        const int64_t whole = rows / r;
        return (static_cast<double>(whole) * step_cycles(r, width)) + step_cycles(rows % r, width);
      };
      const int64_t own = std::min(vectors, ceil_div(ceil_div(vectors, v), sharers) * v);
      const int64_t panels = own / v;
      ranked.push_back({(static_cast<double>(panels) * strip(v)) + strip(own % v), {r, v}});
    }
  }
  return ranked;
}

}  // namespace

Tiling::Tiling(std::string name, Size extent, int64_t size, int64_t per_task)
    : name(std::move(name)),
      extent(std::move(extent)),
      size(std::min(size, largest(this->extent))),
      per_task(std::min(per_task, largest(tile_count()))),
      task{this->name + "_task", ceil_quotient(tile_count(), this->per_task)} {}

Tiling Tiling::over_tasks(std::string name, const Size& extent, int64_t size, int64_t tasks) {
  Tiling tiling(std::move(name), extent, size, ceil_div(ceil_div(largest(extent), size), tasks));
  if (!extent.is_constant()) {
    tiling.task.extent = largest(tiling.task.extent);
    tiling.per_task = ceil_quotient(tiling.tile_count(), tiling.task.extent);
  }
  return tiling;
}

Tiling Tiling::by_work(std::string name, const Size& extent, int64_t size, int64_t tasks,
                       int64_t elements) {
  constexpr int64_t kFewestElements = 4096;
  const int64_t per_task = ceil_div(kFewestElements, size * std::max<int64_t>(elements, 1));
  const int64_t in_task = per_task * size;
  if (per_task == 1 || extent.range().min > in_task || largest(extent) <= tasks * in_task ||
      tasks == 1)
    return over_tasks(std::move(name), extent, size, tasks);
  return {std::move(name), extent, size, per_task};
}

Block Tiling::each_tile(const std::function<Block(const Index&, const Size&)>& body) const {
  const Size whole = extent / size;
  const Size rest = extent % size;
  const Index end = first_tile() + per_task;
  const auto full = [&](const Index& tile) { return body(tile, size); };
  if (rest == 0) return loop(name, first_tile(), min(end, whole), full);

  // `loop` may drop a loop of one turn, which the last task must not take.
  tile::For main{name, first_tile(), min(end, whole)};
  main.body = full(main.index());
  Block block{std::move(main)};
  Predicate has_last = Predicate::below(whole, end) & Predicate::at_least(rest, 1);
  if (!extent.is_constant()) has_last = has_last & Predicate::at_least(whole, first_tile());
  Block last = body(whole, rest);
  append(block, has_last.always() ? last : Block{tile::If{has_last, std::move(last)}});
  return block;
}

Block Tiling::each_fixed_tile(const std::function<Block(const Index&, int64_t)>& body) const {
  return each_tile([&](const Index& tile, const Size& count) {
    return for_actual(count, size - 1, [&](int64_t actual) { return body(tile, actual); });
  });
}

Block for_actual(const Size& count, int64_t most, const std::function<Block(int64_t)>& body) {
  if (count.is_constant()) return body(count.value());
  // A count such as 4 * batch % 6 is always even.
  int64_t step = count.constant_term();
  for (const Index::Term& term : count.terms()) step = std::gcd(step, term.coefficient);
  Block block;
  for (int64_t actual = step; actual <= std::min(most, largest(count)); actual += step) {
    block = {tile::If{Predicate::at_least(count, actual), body(actual), std::move(block)}};
  }
  return block;
}

Block Tiling::each_element(const std::function<Block(const Index&)>& body) const {
  return loop(name + "_element", task_start(), min(task_start() + (per_task * size), extent), body);
}

Block loop(const std::string& variable, const Index& begin, const Index& end,
           const std::function<Block(const Index&)>& body) {
  if (end - begin == 1) return body(begin);
  tile::For statement{variable, begin, end};
  statement.body = body(statement.index());
  return {std::move(statement)};
}

tile::TileAxes serial(const Axes& axes) {
  tile::TileAxes result;
  for (const Axis& axis : axes) result.push_back({axis, Mode::serial});
  return result;
}

tile::TileAxes vectorised(const Axes& axes) {
  tile::TileAxes result = serial(axes);
  if (!result.empty()) result.back().mode = Mode::vector;
  return result;
}

RegisterTile::RegisterTile(KernelBuilder& builder, Block& block, int64_t rows, int64_t columns,
                           const Expr& initial)
    : row{"m", rows}, column{"n", columns} {
  const tile::BufferId buffer =
      builder.allocate(block, "acc", initial.type(), {rows, columns}, tile::Scope::registers);
  element = builder.at(buffer, {row.index(), column.index()});
  block.emplace_back(map(element, initial, columns));
}

tile::Operation RegisterTile::map(const Expr& target, const Expr& value, const Size& width) const {
  const Axis narrow{column.name, width};
  const Substitution narrowed{{column.name, narrow.index()}};
  return {.axes = {{row, Mode::unrolled}, {narrow, Mode::vector}},
          .target = substitute(target, narrowed),
          .value = substitute(value, narrowed)};
}

tile::Operation RegisterTile::reduce(Reducer reducer, tile::TileAxes over,
                                     const Expr& value) const {
  tile::Operation operation = map(element, value, column.extent.value());
  operation.reduce_axes = std::move(over);
  operation.reducer = reducer;
  return operation;
}

namespace {

/// Where the data ends the outermost axis of a reduction, whatever its other axes are.
Index end_of_outermost(const tile::Operation& reduction) {
  const Axis& axis = reduction.reduce_axes[0].axis;
  Index end = axis.extent;
  for (const Index& margin : reduction.domain.non_negatives()) {
    if (!margin.reads_tables() || margin.stride_of(axis.name) != -1) continue;
    const Index limit = margin + axis.index() + 1;
    const auto moves = [&](const tile::TileAxis& own) { return limit.uses(own.axis.name); };
    if (std::ranges::none_of(reduction.axes, moves) &&
        std::ranges::none_of(reduction.reduce_axes, moves))
      end = min(end, limit);
  }
  return end;
}

}  // namespace

tile::Block sum_in_blocks(KernelBuilder& builder, const tile::Operation& reduction) {
  // A vector axis is dealt out to several vectors of accumulators, so its blocks can be longer.
  const int64_t wanted = reduction.reduce_axes.back().mode == tile::Mode::vector ? 2048 : 128;
  Axes axes;
  for (const tile::TileAxis& own : reduction.reduce_axes) axes.push_back(own.axis);
  if (reduction.reducer != Reducer::sum || reduction.value.type() != DType::f32 ||
      point_count(axes) <= 2 * wanted) {
    return {reduction};
  }
  size_t cut = axes.size() - 1;
  int64_t inner = 1;
  while (inner * largest(axes[cut].extent) <= wanted) inner *= largest(axes[cut--].extent);
  const int64_t piece = wanted / inner;
  Shape outer = extents_of({axes.begin(), axes.begin() + static_cast<int64_t>(cut)});
  outer.push_back(ceil_quotient(axes[cut].extent, piece));
  Shape live = outer;
  if (cut > 0) live[0] = end_of_outermost(reduction);

  return loop("part", 0, product(live), [&](const Index& number) {
    Indices position = unflatten(number, outer);
    const Index start = position.back() * piece;
    const Axis within{axes[cut].name, min(piece, axes[cut].extent - start)};
    position.back() = start + within.index();
    const Substitution values =
        assign({axes.begin(), axes.begin() + static_cast<int64_t>(cut) + 1}, position);

    tile::Block block;
    const Expr& total = reduction.target;
    const Shape shape = builder.shape_of(total->source);
    const Expr part =
        builder.at(builder.allocate(block, "part", total.type(), shape, tile::Scope::registers),
                   total->indices);
    tile::Operation sum =
        map_expressions(reduction, [&](const Expr& expr) { return substitute(expr, values); });
    sum.reduce_axes.erase(sum.reduce_axes.begin(),
                          sum.reduce_axes.begin() + static_cast<int64_t>(cut));
    sum.reduce_axes[0].axis = within;
    if (sum.reduce_axes[0].mode == tile::Mode::unrolled)
      sum.reduce_axes[0].mode = tile::Mode::serial;
    sum.domain = sum.domain.substitute(values);
    sum.target = part;
    append(block, {tile::Operation{.axes = sum.axes, .target = part, .value = Expr()}, sum,
                   tile::Operation{.axes = sum.axes, .target = total, .value = total + part}});
    return block;
  });
}

bool reads_in_streams(const Hardware& hardware) {
  return hardware.lanes >= tile::kLine && !hardware.scalable;
}

std::vector<Expr> prefetch_next_block(const Hardware& hardware, const Expr& weights,
                                      const WeightBlock& block, const Tiling& rows,
                                      const Index& row_tile) {
  constexpr int64_t kCacheLine = 64;
  const Substitution first{{block.unrolled.name, 0}, {"n", 0}};
  const Index step = block.step.substitute(first);
  const Index next_block =
      weights->indices[0].substitute(first) + ((block.steps - step) * block.width);
  // Where a call may bring only a few rows, the first tiles have to fetch it all.
  constexpr int64_t kFewTiles = 3;
  const int64_t tiles =
      std::min(rows.per_task.value(), std::max(rows.tile_count().range().min, kFewTiles));
  const int64_t share = ceil_div(block.width, tiles);
  const Index place = row_tile - rows.first_tile();
  const Index turn = tiles == rows.per_task ? place : min(place, tiles - 1);
  const int64_t line = kCacheLine / size_of(weights.type());
  const int64_t lines = ceil_div(share * block.unrolled.extent.value(), line);
  std::vector<Expr> hints;
  const auto fetch = [&](const Index& offset) {
    hints.push_back(load(weights->source, weights.type(), {next_block + offset}));
  };
  // So few tiles wait for memory, and can spare the time for a second hint.
  if (reads_in_streams(hardware) && tiles <= kFewTiles + 1) {
    const int64_t streams = std::max<int64_t>(lines, 2);
    for (int64_t stream = 0; stream < streams; ++stream)
      fetch(((((turn * streams) + stream) * block.steps) + step) * ceil_div(share, streams));
  } else {
    for (int64_t each = 0; each < lines; ++each)
      fetch((((turn * block.steps) + step) * share) + (each * line));
  }
  return hints;
}

std::string vectors_knob(const Hardware& hardware) {
  return hardware.scalable ? "lmul" : "vectors";
}

int64_t tile_width(const Hardware& hardware, int64_t vectors) {
  constexpr int64_t kLongRegister = 1024 / 32;
  return vectors * (hardware.scalable ? std::max(hardware.lanes, kLongRegister) : hardware.lanes);
}

int64_t tile_width(const Hardware& hardware, const Schedule& schedule) {
  return tile_width(hardware, schedule[vectors_knob(hardware)]);
}

int64_t padded_width(const Hardware& hardware, int64_t columns) {
  return hardware.scalable ? columns : round_up(columns, hardware.lanes);
}

std::vector<TileShape> rank_tile_shapes(const Hardware& hardware, int64_t rows, int64_t columns,
                                        int64_t sharers) {
  auto ranked = hardware.scalable ? scalable_shapes(hardware, rows, columns)
                                  : fixed_shapes(hardware, rows, columns, sharers);
  std::ranges::stable_sort(ranked, {}, [](const auto& entry) { return entry.first; });
  std::vector<TileShape> shapes;
  shapes.reserve(ranked.size());
  for (const auto& [cycles, shape] : ranked) shapes.push_back(shape);
  return shapes;
}

}  // namespace sunward
