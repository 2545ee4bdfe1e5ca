// The planar family: convolution with vectors along the pixels, for images that come and go with
// their channels outermost:
//
//     target[plane, channel, line, column] = result(sum of weights[channel, depth] * image[...])
//
// A tile of `rows` channels by `vectors` stays in registers, and the image is read where it lies.
// Work goes by strips of about `strip` pixels. If `staged`, a strip's lines are taken as one long
// line, gaps included, so that short ones fill their vectors; the sums then wait in local memory
// for the epilogue. The last knob is `tasks`.
//
// A pointwise convolution takes one cache line from each of many planes, which no prefetcher
// follows and which fall into few cache sets. So there a strip is copied first, tile by tile.

#include <algorithm>
#include <array>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/schedule/families.h"
#include "sunward/compiler/schedule/nest.h"
#include "sunward/compiler/schedule/tiling.h"
#include "sunward/core/base/integers.h"

namespace sunward::planar_family {
namespace {

using tile::Block;

struct Image {
  Nest nest;
  Axes planes;
  Axis channel;
  Axis line;
  Axis column;
  int64_t pitch = 0;  ///< From one line of the image to the next.
  bool is_copied = false;
};

/// Whether lines follow one another without a gap, in all that the nest reads and writes.
bool has_seamless_lines(const Image& image) {
  const Index pixel = (image.line.index() * image.column.extent) + image.column.index();
  const Substitution as_one{{image.line.name, 0}, {image.column.name, pixel}};
  return std::ranges::all_of(std::array{image.nest.term, image.nest.epilogue, image.nest.target},
                             [&](const Expr& part) { return substitute(part, as_one) == part; });
}

bool is_better_copied(const Hardware& hardware, const Image& image) {
  constexpr int64_t kFewestPlanes = 16;
  constexpr int64_t kFar = 1024;
  const Axes& depth = image.nest.reduce_axes;
  return !hardware.ignores_caches && depth.size() == 1 &&
         largest(depth[0].extent) >= kFewestPlanes &&
         image.nest.term->operands[0]->indices[0].stride_of(depth[0].name) >= kFar &&
         has_seamless_lines(image);
}

Image find_lines(KernelBuilder& builder, const Problem& problem) {
  Image image{.nest = make_nest(builder, problem), .line = {"line", 1}};
  const std::vector<Expr> factors = image.nest.term->operands;
  image.column = image.nest.axes.back();
  Axes channels;
  for (const Axis& axis : Axes(image.nest.axes.begin(), image.nest.axes.end() - 1))
    (uses(factors[0], axis.name) ? image.planes : channels).push_back(axis);
  image.channel = image.nest.flatten_axes(channels, "channel");
  if (image.planes.empty()) return image;

  const Axis& last = image.planes.back();
  const int64_t pitch = factors[0]->indices[0].stride_of(last.name).value_or(0);
  const int64_t width = image.column.extent.value();
  if (last.extent.is_constant() && !uses(factors[1], last.name) && pitch >= width &&
      2 * pitch <= 3 * width + 4) {
    std::tie(image.line, image.pitch) = std::pair(last, pitch);
    image.planes.pop_back();
  }
  return image;
}

Image make_image(KernelBuilder& builder, const Problem& problem) {
  Image image = find_lines(builder, problem);
  if (!is_better_copied(problem.hardware, image)) return image;
  const Axis pixel{"pixel", image.line.extent * image.column.extent};
  image.nest = image.nest.substitute({{image.line.name, 0}, {image.column.name, pixel.index()}});
  return {image.nest, image.planes, image.channel, {"line", 1}, pixel, 0, /*is_copied=*/true};
}

/// As large as `most` allows, and all of much the same size.
int64_t even_part(int64_t extent, int64_t most) {
  return ceil_div(extent, ceil_div(extent, std::max<int64_t>(most, 1)));
}

int64_t lines_in_strip(const Image& image, int64_t strip) {
  return even_part(image.line.extent.value(), strip / image.column.extent.value());
}

int64_t columns_in_strip(const Image& image, int64_t strip) {
  constexpr int64_t kWholeTiles = 192;
  const int64_t width = image.column.extent.value();
  return width <= strip ? width : round_up(even_part(width, strip), kWholeTiles);
}

class PlanarKernel {
 public:
  PlanarKernel(const Problem& problem, const Schedule& schedule)
      : builder_(problem),
        hardware_(problem.hardware),
        image_(make_image(builder_, problem)),
        is_staged_(schedule["staged"] != 0),
        width_(tile_width(hardware_, schedule)),
        channels_("channels", image_.channel.extent, schedule["rows"],
                  largest(image_.channel.extent)),
        planes_(
            Tiling::over_tasks("planes", product(extents_of(image_.planes)), 1, schedule["tasks"])),
        lines_(Tiling::over_tasks(
            "lines", image_.line.extent, lines_in_strip(image_, schedule["strip"]),
            ceil_div(schedule["tasks"], std::max<int64_t>(planes_.extent.range().min, 1)))),
        pieces_(Tiling::over_tasks(
            "pieces", image_.column.extent, columns_in_strip(image_, schedule["strip"]),
            ceil_div(schedule["tasks"], std::max<int64_t>(planes_.extent.range().min, 1) *
                                            lines_.task.extent.value()))) {}

  ScheduledKernel build() {
    pack_weights();
    Block body;
    if (is_staged_) {
      const int64_t room = padded_width(hardware_, span(lines_.size, pieces_.size));
      sums_ =
          builder_.allocate(body, "sums", DType::f32, {channels_.size, room}, tile::Scope::local);
    }
    if (image_.is_copied) allocate_copy(body);
    const Block strips = lines_.each_fixed_tile([&](const Index& strip, int64_t lines) {
      return pieces_.each_fixed_tile([&](const Index& piece, int64_t columns) {
        Block block = image_.is_copied ? copy_pixels(piece * pieces_.size, columns) : Block();
        append(block, channels_.each_fixed_tile([&](const Index& tile, int64_t rows) {
          const Strip part{tile, rows, strip * lines_.size, lines, piece * pieces_.size, columns};
          return is_staged_ ? through_memory(part) : line_by_line(part);
        }));
        return block;
      });
    });
    append(body, planes_.each_element([&](const Index& plane) {
      return substitute(strips, assign(image_.planes, unflatten(plane, extents_of(image_.planes))));
    }));
    return builder_.finish({planes_.task, lines_.task, pieces_.task}, body);
  }

 private:
  /// Where a strip starts along the channels, lines and columns, and how many it has of each.
  struct Strip {
    Index channel_tile;
    int64_t rows;
    Index line;
    int64_t lines;
    Index column;
    int64_t columns;
  };
  using Finish = std::function<tile::Operation(const RegisterTile&, const Index& at, int64_t)>;

  int64_t span(int64_t lines, int64_t columns) const {
    return ((lines - 1) * image_.pitch) + columns;
  }

  /// The weights of one tile lie in the order in which they are used.
  void pack_weights() {
    const Expr& weights = image_.nest.term->operands[1];
    Axes order = image_.planes;
    std::erase_if(order, [&](const Axis& axis) { return !uses(weights, axis.name); });
    const Axis tile{channels_.name, channels_.tile_count()};
    const Axis row{"m", channels_.size};
    order.push_back(tile);
    std::ranges::copy(image_.nest.reduce_axes, std::back_inserter(order));
    order.push_back(row);
    const Index channel = (tile.index() * channels_.size) + row.index();
    weights_ = builder_.pack(guarded(Predicate::below(channel, image_.channel.extent),
                                     substitute(weights, {{image_.channel.name, channel}}), Expr()),
                             order);
  }

  void allocate_copy(Block& body) {
    const int64_t tile = (point_count(image_.nest.reduce_axes) * width_) + kSkew;
    copy_ = builder_.allocate(body, "pixels", DType::f32, {ceil_div(pieces_.size, width_), tile},
                              tile::Scope::local);
  }

  Expr copied(const Index& tile, const Index& lane) const {
    return builder_.at(copy_, {tile, (image_.nest.reduce_axes[0].index() * width_) + lane});
  }

  Block copy_pixels(const Index& first, int64_t length) const {
    const Axis& plane = image_.nest.reduce_axes[0];
    const Block one_plane =
        Tiling::whole("tile", length, width_).each_fixed_tile([&](auto& which, int64_t count) {
          const Axis lane{"n", count};
          const Index pixel = first + (which * width_) + lane.index();
          return Block{tile::Operation{
              .axes = vectorised({lane}),
              .target = copied(which, lane.index()),
              .value = substitute(image_.nest.term->operands[0], {{image_.column.name, pixel}})}};
        });
    return loop(plane.name, 0, plane.extent,
                [&](const Index& step) { return substitute(one_plane, {{plane.name, step}}); });
  }

  tile::TileAxes depth() const {
    constexpr int64_t kMostUnrolledTaps = 7;
    tile::TileAxes axes = serial(image_.nest.reduce_axes);
    if (largest(axes.back().axis.extent) <= kMostUnrolledTaps) {
      axes.back().mode = tile::Mode::unrolled;
    }
    return axes;
  }

  Nest at(const Strip& strip, const Index& row, const Index& line, const Index& column) const {
    return image_.nest.substitute(
        {{image_.channel.name, (strip.channel_tile * channels_.size) + row},
         {image_.line.name, strip.line + line},
         {image_.column.name, strip.column + column}});
  }

  /// The sums for `length` elements of the image in a row, from the start of one line.
  Block multiply(const Strip& strip, const Index& line, int64_t length, const Finish& finish) {
    return Tiling::whole("tile", length, width_).each_fixed_tile([&](auto& which, int64_t count) {
      Block block;
      const RegisterTile tile(builder_, block, strip.rows, padded_width(hardware_, count), Expr());
      const Index first = which * width_;
      const Index lane = tile.column.index();
      const Expr pixels =
          guarded(Predicate::below(lane, count),
                  image_.is_copied ? copied(which, lane)
                                   : at(strip, 0, line, first + lane).term->operands[0],
                  Expr());
      const Expr weight = substitute(
          weights_, {{channels_.name, strip.channel_tile}, {tile.row.name, tile.row.index()}});
      append(block, {tile.reduce(Reducer::sum, depth(), weight * pixels),
                     finish(tile, first + lane, count)});
      return block;
    });
  }

  Block line_by_line(const Strip& strip) {
    return loop("within", 0, strip.lines, [&](const Index& line) {
      return multiply(strip, line, strip.columns,
                      [&](const RegisterTile& tile, const Index& column, int64_t count) {
                        const Nest part = at(strip, tile.row.index(), line, column);
                        return tile.map(part.target, part.result(tile.element), count);
                      });
    });
  }

  Block through_memory(const Strip& strip) {
    Block block = multiply(strip, 0, span(strip.lines, strip.columns),
                           [&](const RegisterTile& tile, const Index& place, int64_t) {
                             return tile.map(builder_.at(sums_, {tile.row.index(), place}),
                                             tile.element, tile.column.extent);
                           });
    const Axes axes{{"m", strip.rows}, {"within", strip.lines}, {"n", strip.columns}};
    const Indices point = indices_of(axes);
    const Nest part = at(strip, point[0], point[1], point[2]);
    const Expr sum = builder_.at(sums_, {point[0], (point[1] * image_.pitch) + point[2]});
    block.emplace_back(tile::Operation{
        .axes = vectorised(axes), .target = part.target, .value = part.result(sum)});
    return block;
  }

  KernelBuilder builder_;
  const Hardware& hardware_;
  Image image_;
  bool is_staged_;
  int64_t width_;
  Tiling channels_;
  Tiling planes_;
  Tiling lines_;
  Tiling pieces_;
  Expr weights_;
  tile::BufferId sums_ = 0;
  tile::BufferId copy_ = 0;
};

constexpr int64_t kStrip = 512;

/// A copy has to stay in L2 while every tile of channels goes through it.
int64_t first_strip(const Hardware& hardware, const Image& image) {
  if (!image.is_copied) return kStrip;
  return std::clamp<int64_t>(hardware.l2_bytes / 16 / point_count(image.nest.reduce_axes), 1,
                             kStrip);
}

std::vector<TileShape> shapes_for(const Hardware& hardware, const Image& image, bool is_staged) {
  const int64_t gaps = is_staged ? (lines_in_strip(image, kStrip) - 1) * image.pitch : 0;
  return rank_tile_shapes(hardware, image.channel.extent.value(),
                          gaps + columns_in_strip(image, kStrip));
}

bool is_better_staged(const Hardware& hardware, const Image& image) {
  constexpr int64_t kLongestUnrolledEpilogue = 10;
  constexpr int64_t kStagingSteps = 3;
  const int64_t width = image.column.extent.value();
  const int64_t depth = point_count(image.nest.reduce_axes);
  // A line of one vector gives a tile too few accumulators, whatever it wastes.
  const int64_t lanes_used = std::max(padded_width(hardware, width), 3 * hardware.lanes / 2);
  return operation_count(image.nest.epilogue) > kLongestUnrolledEpilogue ||
         (image.pitch > 0 && (depth + kStagingSteps) * image.pitch < depth * lanes_used);
}

Schedule with_shape(const Hardware& hardware, const Schedule& schedule, TileShape shape) {
  return schedule.with("rows", shape.rows).with(vectors_knob(hardware), shape.vectors);
}

Schedule initial(const Problem& problem) {
  const Hardware& hardware = problem.hardware;
  KernelBuilder builder(problem);
  const Image image = make_image(builder, problem);
  const bool is_staged = is_better_staged(hardware, image);
  const TileShape shape = shapes_for(hardware, image, is_staged)[0];
  const int64_t operations = point_count(problem.group.stages[0].node.all_axes()) / hardware.lanes;
  return {{{"rows", shape.rows},
           {vectors_knob(hardware), shape.vectors},
           {"staged", is_staged ? 1 : 0},
           {"strip", first_strip(hardware, image)},
           {"tasks", task_target(hardware, operations)}}};
}

std::vector<Schedule> vary(const Problem& problem, const Schedule& current) {
  constexpr size_t kShapesToTry = 4;
  const Hardware& hardware = problem.hardware;
  KernelBuilder builder(problem);
  const Image image = make_image(builder, problem);
  const bool is_staged = current["staged"] != 0;
  std::vector<Schedule> found{with_shape(hardware, current.with("staged", is_staged ? 0 : 1),
                                         shapes_for(hardware, image, !is_staged)[0])};
  const std::vector<TileShape> shapes = shapes_for(hardware, image, is_staged);
  for (size_t i = 0; i < std::min(shapes.size(), kShapesToTry); ++i)
    found.push_back(with_shape(hardware, current, shapes[i]));
  for (const int64_t strip : {kStrip / 4, kStrip, kStrip * 4})
    found.push_back(current.with("strip", strip));
  std::ranges::copy(vary_tasks(problem, current), std::back_inserter(found));
  return found;
}

ScheduledKernel build(const Problem& problem, const Schedule& schedule) {
  return PlanarKernel(problem, schedule).build();
}

}  // namespace

FamilySchedules schedules() { return {initial, vary, build}; }

}  // namespace sunward::planar_family
