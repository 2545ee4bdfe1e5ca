// Maps and windows on a device. A team of `split` threads makes a patch of outputs: `lanes` along
// the contiguous axis, by `rows` along the axis that reuses most of what is read. The team's
// threads share out a reduction's terms. A task has `threads`.

#include <algorithm>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/schedule/nest.h"
#include "sunward/compiler/schedule/simt/families.h"
#include "sunward/compiler/schedule/simt/teams.h"
#include "sunward/compiler/schedule/tiling.h"

namespace sunward::simt::patches {
namespace {

using tile::Block;
using tile::Mode;

constexpr int64_t kMostUnrolledTaps = 7;
constexpr int64_t kMostPatchElements = 64;
constexpr int64_t kMostSplit = 16;

/// A nest with its parallel axes as (plane, row, column).
struct Image {
  Nest nest;
  Axis plane;
  Axis row{"row", 1};
  Axis column{"column", 1};
  bool transposes = false;  ///< It reads along its rows.
};

/// In a transposition, the axis along which a load is contiguous.
Axes::iterator read_along(Axes& outer, const Expr& term, const Axis& column) {
  return std::ranges::find_if(outer, [&](const Axis& axis) {
    return std::ranges::any_of(loads_in(term), [&](const Expr& read) {
      return read->indices.back().stride_of(axis.name) == 1 && uses(read, column.name);
    });
  });
}

Image make_image(KernelBuilder& builder, const Problem& problem) {
  Image image{make_nest(builder, problem)};
  image.nest.pack_scattered(builder);
  Axes outer = image.nest.axes;
  if (!outer.empty()) {
    image.column = outer.back();
    outer.pop_back();
    const bool reuses = slides(problem.group.stages[0].node) && !outer.empty();
    const auto row = reuses ? outer.end() - 1 : read_along(outer, image.nest.term, image.column);
    if (row != outer.end()) {
      image.row = *row;
      image.transposes = !reuses && !problem.hardware.device->is_cpu;
      outer.erase(row);
    }
  }
  image.plane = image.nest.flatten_axes(outer, "plane");
  return image;
}

int64_t dividing_rows(const Size& extent, int64_t most) {
  while (extent % most != 0) --most;
  return most;
}

/// A last, shorter vector in every row would leave a GPU's other vectors unaligned.
int64_t usable_lanes(const Image& image, const DeviceLimits& device, const Schedule& schedule) {
  const Size& extent = image.column.extent;
  const bool is_flat = image.plane.extent == 1 && image.row.extent == 1;
  const bool takes_tails =
      extent.is_constant() && schedule["split"] == 1 && (device.is_cpu || is_flat);
  return takes_tails ? std::min(schedule["lanes"], power_below(extent.value()))
                     : dividing_lanes(extent, schedule["lanes"]);
}

class PatchKernel {
 public:
  PatchKernel(const Problem& problem, const Schedule& schedule)
      : builder_(problem),
        image_(make_image(builder_, problem)),
        threads_(schedule["threads"]),
        rows_(dividing_rows(image_.row.extent, schedule["rows"])),
        lanes_(usable_lanes(image_, *problem.hardware.device, schedule)),
        patches_{image_.plane.extent, image_.row.extent / rows_,
                 ceil_quotient(image_.column.extent, lanes_)},
        teams_(product(patches_), schedule["split"], threads_) {}

  ScheduledKernel build() {
    const Indices at = own_patch();
    const Size rest = image_.column.extent % lanes_;
    Block body = patch(at, lanes_);
    if (rest != 0) {
      const Size whole = patches_[2] - 1;
      body = {tile::If{Predicate::below(at[2], whole), body,
                       patch({at[0], at[1], whole}, rest.value())}};
    }
    if (teams_.size == 1) body = only_if(teams_.has_item, std::move(body));
    return finish(builder_, {teams_.task}, threads_, std::move(body));
  }

 private:
  /// In a transposition a warp takes a block of patches, so that it both reads and writes whole
  /// sectors.
  Indices own_patch() const {
    constexpr int64_t kDown = 4;
    constexpr int64_t kAcross = tile::kWarp / kDown;
    if (!image_.transposes || teams_.size > 1 || patches_[1] % kDown != 0 ||
        patches_[2] % kAcross != 0)
      return unflatten(teams_.item, patches_);
    const Indices at = unflatten(
        teams_.item, {patches_[0], patches_[1] / kDown, patches_[2] / kAcross, kDown, kAcross});
    return {at[0], (at[1] * kDown) + at[3], (at[2] * kAcross) + at[4]};
  }

  Block patch(const Indices& at, int64_t lanes) {
    const Axis row{"m", rows_};
    const Axis lane{"n", lanes};
    const Nest nest =
        image_.nest.substitute({{image_.plane.name, at[0]},
                                {image_.row.name, (at[1] * rows_) + row.index()},
                                {image_.column.name, (at[2] * lanes_) + lane.index()}});
    if (nest.reduce_axes.empty()) {
      return {tile::Operation{.axes = {{row, Mode::unrolled}, {lane, Mode::vector}},
                              .target = nest.target,
                              .value = nest.term}};
    }
    Block block;
    const RegisterTile sums(builder_, block, rows_, lanes, nest.identity());
    const tile::Operation write = sums.map(nest.target, nest.result(sums.element), lanes);
    if (teams_.size == 1) {
      tile::Operation reduce = sums.reduce(nest.reducer, taps(), nest.term);
      reduce.domain = nest.domain;
      append(block, {reduce, write});
      return block;
    }
    append(block, own_terms(sums, nest));
    append(block, unrolled(row, unrolled(lane, {join(nest.reducer, sums.element, teams_.size)})));
    append(block, only_if(teams_.has_item & Predicate::below(teams_.member, 1), {write}));
    return block;
  }

  /// Unrolling the innermost lets neighbouring outputs share loads.
  tile::TileAxes taps() const {
    tile::TileAxes axes = serial(image_.nest.reduce_axes);
    const Size& count = axes.back().axis.extent;
    if (count.is_constant() && count.value() <= kMostUnrolledTaps)
      axes.back().mode = Mode::unrolled;
    return axes;
  }

  /// Every `split`th term, a few to a turn so that their loads are under way together.
  Block own_terms(const RegisterTile& sums, Nest nest) const {
    constexpr int64_t kAtOnce = 4;
    const Axis terms = nest.flatten_axes(Axes(nest.reduce_axes), "term");
    const Axis turn{"turn", ceil_quotient(terms.extent, teams_.size * kAtOnce)};
    const Axis within{"u", kAtOnce};
    const Index term = (((turn.index() * kAtOnce) + within.index()) * teams_.size) + teams_.member;
    nest = nest.substitute({{terms.name, term}});
    const Expr value =
        guarded(nest.domain & Predicate::below(term, terms.extent), nest.term, nest.identity());
    return {sums.reduce(nest.reducer, {{turn, Mode::serial}, {within, Mode::unrolled}}, value)};
  }

  KernelBuilder builder_;
  Image image_;
  int64_t threads_;
  int64_t rows_;
  int64_t lanes_;
  Shape patches_;
  Teams teams_;
};

Schedule initial(const Problem& problem) {
  constexpr int64_t kFewestTermsEach = 16;
  const DeviceLimits& device = *problem.hardware.device;
  KernelBuilder builder(problem);
  const Image image = make_image(builder, problem);
  const Nest& nest = image.nest;
  const int64_t lanes =
      natural_lanes(problem.hardware, {nest.term, nest.epilogue, nest.target}, image.column);
  const int64_t vectors = point_count(nest.axes) / lanes;
  const int64_t spare = vectors / wanted_threads(device);
  const int64_t rows =
      dividing_rows(image.row.extent, std::clamp<int64_t>(spare, 1, device.is_cpu ? 8 : 4));
  const int64_t idle = wanted_threads(device) / std::max<int64_t>(vectors, 1);
  const int64_t split = power_below(std::min(
      {idle, point_count(nest.reduce_axes) / kFewestTermsEach, kMostSplit, device.most_threads}));
  return {{{"threads", std::max(task_threads(device, vectors / rows * split), split)},
           {"lanes", lanes},
           {"rows", rows},
           {"split", split}}};
}

std::vector<Schedule> vary(const Problem& problem, const Schedule& current) {
  const bool reduces = problem.group.family == Family::window;
  return halve_and_double(
      current, {"rows", "split", "lanes", "threads"}, [&](const Schedule& next) {
        return allows_threads(*problem.hardware.device, next["threads"]) && next["lanes"] <= 16 &&
               next["rows"] * next["lanes"] <= kMostPatchElements &&
               next["split"] <= std::min(reduces ? kMostSplit : 1, next["threads"]);
      });
}

ScheduledKernel build(const Problem& problem, const Schedule& schedule) {
  return PatchKernel(problem, schedule).build();
}

}  // namespace

FamilySchedules schedules() { return {initial, vary, build}; }

}  // namespace sunward::simt::patches
