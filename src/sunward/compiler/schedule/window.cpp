// The window family: depthwise convolution, pooling and column sums. Vectors run across outputs,
// and a tile of `rows` neighbouring outputs by `vectors` stays in registers while the window passes
// over it. Tiles that touch a border get their own code. The third knob is `tasks`.

#include <algorithm>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/schedule/families.h"
#include "sunward/compiler/schedule/nest.h"
#include "sunward/compiler/schedule/tiling.h"
#include "sunward/core/base/integers.h"

namespace sunward::window_family {
namespace {

using tile::Block;

constexpr int64_t kMostUnrolledTaps = 7;
constexpr int64_t kMostBorderTiles = 4;

/// A nest with its parallel axes as (plane, row, column). Rows are what a tile spans.
struct Window {
  Nest nest;
  Axis plane;
  Axis row;
  Axis column;

  /// Whether the window moves along the vectors, as it does over an image with channels outermost.
  bool slides_along_columns() const {
    return std::ranges::any_of(loads_in(nest.term), [&](const Expr& read) {
      return read->indices.size() == 1 && read->indices[0].stride_of(column.name) > 0 &&
             read->indices[0].stride_of(nest.reduce_axes.back().name) == 1;
    });
  }
};

Window make_window(KernelBuilder& builder, const Problem& problem) {
  Nest nest = make_nest(builder, problem);
  nest.pack_scattered(builder);
  Axes outer = nest.axes;
  const auto take_last = [&](bool wanted, const std::string& name) {
    if (!wanted) return Axis{name, 1};
    Axis last = outer.back();
    outer.pop_back();
    return last;
  };
  const Axis column = take_last(!outer.empty(), "column");
  const Axis row = take_last(outer.size() > 1, "row");
  const Axis plane = nest.flatten_axes(outer, "plane");
  return {std::move(nest), plane, row, column};
}

class WindowKernel {
 public:
  WindowKernel(const Problem& problem, const Schedule& schedule)
      : builder_(problem),
        can_prefetch_(!problem.hardware.scalable),
        window_(make_window(builder_, problem)),
        rows_(std::min(schedule["rows"], largest(window_.row.extent))),
        planes_(Tiling::over_tasks("planes", window_.plane.extent, 1, schedule["tasks"])),
        columns_(split_columns(tile_width(problem.hardware, schedule), schedule["tasks"])) {}

  ScheduledKernel build() {
    const Block body = planes_.each_element([&](const Index& plane) {
      return each_row_tile(window_.nest.substitute({{window_.plane.name, plane}}));
    });
    return builder_.finish({planes_.task, columns_.task}, body);
  }

 private:
  /// Columns are shared out only when there are too few planes, and then on cache lines.
  Tiling split_columns(int64_t width, int64_t tasks) const {
    const int64_t extent = largest(window_.column.extent);
    const int64_t pieces = std::max<int64_t>(tasks / (2 * largest(window_.plane.extent)), 1);
    return {"columns", window_.column.extent, width,
            ceil_div(round_up(ceil_div(extent, pieces), 16), width)};
  }

  /// Whether no row of the tile is cut by the domain.
  bool is_interior(int64_t tile) const {
    const Axis within{window_.row.name, rows_};
    const Index position = (tile * rows_) + within.index();
    return std::ranges::all_of(window_.nest.domain.non_negatives(), [&](const Index& margin) {
      return !margin.uses(within.name) ||
             margin.substitute({{within.name, position}}).never_negative();
    });
  }

  Block each_row_tile(const Nest& nest) {
    if (!window_.row.extent.is_constant()) {
      return Tiling::whole("tile", window_.row.extent, rows_)
          .each_fixed_tile(
              [&](const Index& tile, int64_t rows) { return strip(nest, tile * rows_, rows); });
    }
    const int64_t extent = window_.row.extent.value();
    const int64_t whole = extent / rows_;
    int64_t begin = 0;
    int64_t end = whole;
    while (begin < end && begin <= kMostBorderTiles && !is_interior(begin)) ++begin;
    while (begin < end && whole - end <= kMostBorderTiles && !is_interior(end - 1)) --end;
    if (begin + whole - end > kMostBorderTiles) std::tie(begin, end) = std::pair(0, whole);

    Block block;
    const auto tile_at = [&](const Index& tile) { return strip(nest, tile * rows_, rows_); };
    for (int64_t tile = 0; tile < begin; ++tile) append(block, tile_at(tile));
    if (begin < end) {
      append(block,
             loop("tile", 0, end - begin, [&](auto& tile) { return tile_at(tile + begin); }));
    }
    for (int64_t tile = end; tile < whole; ++tile) append(block, tile_at(tile));
    if (extent % rows_ != 0) append(block, strip(nest, whole * rows_, extent % rows_));
    return block;
  }

  Block strip(const Nest& nest, const Index& first_row, int64_t rows) {
    return columns_.each_tile([&](const Index& column_tile, const Size& width) {
      Block block;
      const RegisterTile tile(builder_, block, rows, largest(width), nest.identity());
      const Nest part = nest.substitute(
          {{window_.row.name, first_row + tile.row.index()},
           {window_.column.name, (column_tile * columns_.size) + tile.column.index()}});
      tile::Operation reduce = tile.reduce(nest.reducer, taps(), part.term);
      reduce.axes.back().axis.extent = width;
      reduce.domain = part.domain;
      reduce.prefetches = fetch_ahead(part.term, tile);
      append(block, unmasked_inside(reduce));
      block.emplace_back(tile.map(part.target, part.result(tile.element), width));
      return block;
    });
  }

  /// Only the tiles at the ends of a line need masks, so a long line's others get code without.
  Block unmasked_inside(const tile::Operation& reduce) {
    constexpr int64_t kFewestTiles = 3;
    const Axis lane = reduce.axes.back().axis;
    tile::Operation inner = reduce;
    inner.domain = {};
    Predicate is_inside;
    for (Index margin : reduce.domain.non_negatives()) {
      if (!margin.uses(lane.name)) {
        inner.domain = inner.domain & Predicate::at_least(margin, 0);
        continue;
      }
      for (const tile::TileAxes& axes : {reduce.axes, reduce.reduce_axes}) {
        for (const auto& [axis, mode] : axes) {
          const std::optional<int64_t> step = margin.stride_of(axis.name);
          if (!step) return sum_in_blocks(builder_, reduce);
          margin = margin.substitute({{axis.name, *step < 0 ? axis.extent - 1 : Index(0)}});
        }
      }
      is_inside = is_inside & Predicate::at_least(margin, 0);
    }
    if (is_inside.always() || is_inside.never() || largest(columns_.tile_count()) < kFewestTiles)
      return sum_in_blocks(builder_, reduce);
    return {tile::If{is_inside, sum_in_blocks(builder_, inner), sum_in_blocks(builder_, reduce)}};
  }

  /// A tile reads several lines of a large image at once, which a core's prefetcher cannot follow.
  std::vector<Expr> fetch_ahead(const Expr& term, const RegisterTile& tile) const {
    constexpr int64_t kSmallestImage = 1 << 21;
    using tile::kLine;
    std::vector<Expr> hints;
    if (!can_prefetch_ || !window_.slides_along_columns()) return hints;
    for (const Expr& read : loads_in(term)) {
      if (read->indices.size() != 1 || !read->operands.empty() ||
          largest(builder_.shape_of(read->source)[0]) < kSmallestImage) {
        continue;
      }
      Index first = read->indices[0].substitute({{window_.nest.reduce_axes.back().name, 0}});
      const int64_t step = first.stride_of(tile.column.name).value_or(0);
      const int64_t pitch = first.stride_of(tile.row.name).value_or(0);
      // Lines that the next output row reads anyway need no hint of their own.
      for (const Axis& tap : window_.nest.reduce_axes) {
        if (first.stride_of(tap.name) == pitch) first = first.substitute({{tap.name, 0}});
      }
      first = first.substitute({{tile.column.name, 0}}) + std::max(3 * rows_ * pitch, 64 * kLine);
      for (int64_t along = 0; along < step * tile.column.extent.value(); along += kLine)
        hints.push_back(load(read->source, read.type(), {first + along}));
    }
    return hints;
  }

  /// Unrolling the innermost lets neighbouring outputs share loads, and settles border tests.
  /// Unrolling all of a small pool settles which phase of a transposed convolution each tap reads.
  tile::TileAxes taps() const {
    const Axes& window = window_.nest.reduce_axes;
    tile::TileAxes axes = serial(window);
    const int64_t most = window_.slides_along_columns() ? 9 : 8;
    if (point_count(window) <= most && !depends_on_sizes(extents_of(window))) {
      for (tile::TileAxis& axis : axes) axis.mode = tile::Mode::unrolled;
    }
    const Size& count = axes.back().axis.extent;
    if (count.is_constant() && count.value() <= kMostUnrolledTaps) {
      axes.back().mode = tile::Mode::unrolled;
    }
    return axes;
  }

  KernelBuilder builder_;
  bool can_prefetch_;
  Window window_;
  int64_t rows_;
  Tiling planes_;
  Tiling columns_;
};

Schedule initial(const Problem& problem) {
  KernelBuilder builder(problem);
  const Window window = make_window(builder, problem);
  const Nest& nest = window.nest;
  // Enough accumulators to hide latency, unless the epilogue would be repeated at great length.
  const int64_t accumulators = operation_count(nest.epilogue) > 12 ? 4 : 8;
  const int64_t extent = largest(window.row.extent);
  // An image too large for the first caches should be walked in whole cache lines.
  const bool paired = problem.hardware.scalable || window.slides_along_columns() ||
                      (extent >= 28 && 4 * problem.hardware.lanes < 64);
  int64_t rows = std::min(paired ? accumulators / 2 : accumulators, extent);
  for (int64_t even = rows; even > rows / 2; --even) {
    if (extent % even != 0) continue;
    rows = even;
    break;
  }
  const int64_t operations = point_count(nest.axes) * point_count(nest.reduce_axes) *
                             operation_count(nest.term) / problem.hardware.lanes;
  int64_t vectors = problem.hardware.scalable ? 4 : std::max<int64_t>(4 / rows, paired ? 2 : 1);
  if (!problem.hardware.scalable && !slides(problem.group.stages[0].node)) {
    // Rows share no loads here, so a tile had better read long runs of one.
    vectors =
        std::min(accumulators, ceil_div(largest(window.column.extent), problem.hardware.lanes));
    rows = std::min(rows, accumulators / vectors);
  }
  return {{{"rows", rows},
           {vectors_knob(problem.hardware), vectors},
           {"tasks", task_target(problem.hardware, operations)}}};
}

std::vector<Schedule> vary(const Problem& problem, const Schedule& current) {
  std::vector<Schedule> found;
  using Shapes = std::vector<TileShape>;
  const Shapes shapes = problem.hardware.scalable
                            ? Shapes{{3, 4}, {7, 2}, {2, 4}, {1, 8}, {4, 2}, {10, 2}}
                            : Shapes{{4, 2}, {7, 2}, {14, 1}, {2, 4}, {4, 1}, {7, 1}};
  for (const auto& [rows, vectors] : shapes) {
    if (rows * vectors + 4 > problem.hardware.registers) continue;
    found.push_back(current.with("rows", rows).with(vectors_knob(problem.hardware), vectors));
  }
  std::ranges::copy(vary_tasks(problem, current), std::back_inserter(found));
  return found;
}

ScheduledKernel build(const Problem& problem, const Schedule& schedule) {
  return WindowKernel(problem, schedule).build();
}

}  // namespace

FamilySchedules schedules() { return {initial, vary, build}; }

}  // namespace sunward::window_family
