// Matrix products and implicit-GEMM convolution on a device. A task makes `rows` by `columns`
// outputs, and each of its threads `thread_rows` by `thread_columns`. Both operands come through
// shared memory, `depth` steps at a time, in a pipeline of `stages`. Weights are packed tile by
// tile.
// With `warpgroups=1`, Hopper's warps multiply in fours. If the data chooses each row's weights,
// `split` tasks share out the groups of a tile's rows; with `lone=1` each row has a tile to itself.
// The schedule `library=1` leaves a plain product to cuBLASLt, and `cutlass=1` to CUTLASS.

#include <algorithm>

#include "sunward/compiler/schedule/simt/cutlass_call.h"
#include "sunward/compiler/schedule/simt/families.h"
#include "sunward/compiler/schedule/simt/library_call.h"
#include "sunward/compiler/schedule/simt/product_tiles.h"
#include "sunward/core/base/integers.h"
#include "sunward/core/tile/warpgroup.h"

namespace sunward::simt::contraction {
namespace {

using Sizes = BlockProduct::Sizes;

ScheduledKernel build(const Problem& problem, const Schedule& schedule) {
  if (schedule.knobs.contains("library")) return as_library_call(problem).value();
  if (schedule.knobs.contains("cutlass")) return as_cutlass_call(problem, schedule);
  return build_tiled_product(problem, schedule);
}

constexpr std::array<Sizes, 8> kWarpgroupSizes{{{128, 256, 2, 64},
                                                {256, 128, 4, 32},
                                                {128, 192, 2, 48},
                                                {128, 128, 2, 32},
                                                {64, 256, 2, 32},
                                                {128, 64, 2, 16},
                                                {64, 128, 2, 32},
                                                {64, 64, 2, 16}}};

std::vector<Sizes> known_sizes(const Hardware& hardware, const Multiplier& multiplier) {
  if (multiplier.uses_tensor_cores) {
    return {{128, 256, 8, 16}, {128, 128, 8, 16}, {128, 128, 8, 8}, {128, 64, 8, 8},
            {64, 128, 4, 16},  {64, 64, 4, 8},    {128, 32, 4, 8},  {32, 128, 4, 8},
            {32, 64, 2, 8},    {64, 16, 2, 4},    {16, 64, 2, 4},   {32, 32, 2, 4}};
  }
  if (hardware.device->is_cpu) {
    const int64_t v = hardware.lanes;
    return {{192, 32 * v, 6, 2 * v},
            {96, 16 * v, 6, 2 * v},
            {128, 12 * v, 4, 3 * v},
            {96, 8 * v, 6, 2 * v},
            {64, 16 * v, 4, 2 * v},
            {60, 8 * v, 5, 2 * v},
            {50, 16 * v, 5, 2 * v},
            {96, 4 * v, 6, 2 * v},
            {96, 2 * v, 6, 2 * v},
            {24, 8 * v, 6, 2 * v},
            {8, 8 * v, 4, 2 * v},
            {32, v, 8, v},
            {4, v, 4, v}};
  }
  std::vector<Sizes> sizes{{64, 64, 4, 4},  {32, 64, 4, 4},  {64, 32, 4, 4}, {32, 32, 4, 4},
                           {128, 16, 4, 4}, {16, 128, 4, 4}, {16, 32, 2, 4}, {64, 8, 2, 4},
                           {8, 32, 2, 4},   {4, 4, 4, 4}};
  if (size_of(multiplier.operands) == 4) {
    sizes.insert(
        sizes.begin(),
        {{128, 128, 8, 8}, {128, 64, 8, 8}, {64, 128, 8, 8}, {128, 64, 8, 4}, {128, 32, 8, 4}});
  }
  return sizes;
}

/// Finds schedules that a device can run, and ranks them by a rough count of work.
class Chooser {
 public:
  /// It chooses for calls with at most `most_rows`.
  explicit Chooser(const Problem& problem, int64_t most_rows = INT64_MAX)
      : problem_(problem),
        hardware_(problem.hardware),
        builder_(problem),
        product_(make_operands(builder_, problem)),
        rows_(std::min(most_rows, largest(product_.left.own.extent))) {}

  std::vector<Schedule> ranked() const {
    std::vector<Schedule> found;
    for (const Sizes& sizes : known_sizes(hardware_, product_.multiplier)) {
      if (const auto schedule = deepest(sizes)) found.push_back(*schedule);
    }
    if (product_.multiplier.suits_warpgroups(*hardware_.device)) {
      for (const Sizes& sizes : kWarpgroupSizes) found.push_back(on_warpgroups(sizes));
    }
    std::ranges::stable_sort(found, {}, [&](const Schedule& own) { return cost(own); });
    return found;
  }

  std::vector<std::pair<FewRows, Schedule>> for_few_rows() const {
    constexpr int64_t kWeightsWorthIt = 1 << 17;
    const Size& rows = product_.left.own.extent;
    const int64_t weights = point_count({product_.batch, product_.right.own, product_.right.depth});
    if (!product_.has_range_of_rows() || !product_.can_pack(builder_, product_.right) ||
        product_.multiplier.widens_bytes || weights < kWeightsWorthIt)
      return {};
    std::vector<std::pair<FewRows, Schedule>> found;
    const auto add = [&](int64_t most, const Schedule& schedule) {
      if (rows.range().min <= most && 2 * most <= largest(rows) && allows(schedule))
        found.emplace_back(FewRows{rows, most}, schedule);
    };
    if (product_.group) {
      const int64_t groups = largest(product_.batch.extent);
      add(groups, narrow(16, groups / 8).with("lone", 1));
    } else {
      for (const int64_t most : {16, 64}) add(most, narrow(most, largest(product_.batch.extent)));
      const Schedule middling = Chooser(problem_, 512).ranked().at(0);
      if (middling != ranked().at(0)) add(512, middling);
    }
    return found;
  }

  bool allows(const Schedule& schedule) const {
    const ProductTiles tiles(hardware_, builder_, product_, schedule);
    return allows_threads(*hardware_.device, sizes_of(schedule).threads()) &&
           tiles.left.bytes() + tiles.right.bytes() <= hardware_.device->shared_bytes &&
           schedule["depth"] % product_.multiplier.depth_step() == 0 && schedule["depth"] >= 1 &&
           schedule["stages"] >= 1;
  }

 private:
  Schedule schedule_of(const Sizes& sizes, int64_t depth, int64_t stages) const {
    const Schedule schedule{{{"rows", sizes.rows},
                             {"columns", sizes.columns},
                             {"thread_rows", sizes.thread_rows},
                             {"thread_columns", sizes.thread_columns},
                             {"depth", depth},
                             {"stages", stages}}};
    if (!product_.group) return schedule;
    // Groups are skewed, so some tiles have far more than the mean.
    const int64_t each = ceil_div(2 * largest(product_.batch.extent), row_tiles(sizes));
    return schedule.with("split", power_above(std::min(each, largest(product_.batch.extent))));
  }

  std::optional<Schedule> deepest(const Sizes& sizes) const {
    const DeviceLimits& device = *hardware_.device;
    const int64_t step = product_.multiplier.depth_step();
    const int64_t whole = largest(product_.left.depth.extent);
    const int64_t wanted = device.is_cpu ? 128
                                         : (product_.multiplier.uses_tensor_cores ? 128 : 64) /
                                               size_of(product_.multiplier.operands);
    for (int64_t most = std::max(wanted, step); most >= step; most /= 2) {
      const int64_t blocks = ceil_div(whole, most);
      const int64_t depth =
          device.is_cpu || blocks == 1 ? round_up(ceil_div(whole, blocks), step) : most;
      const int64_t slots = device.is_cpu ? 1 : device.has_async_copies ? 3 : 2;
      for (int64_t stages = std::min(slots, blocks); stages >= 1; --stages) {
        if (const Schedule schedule = schedule_of(sizes, depth, stages); allows(schedule))
          return schedule;
      }
    }
    return std::nullopt;
  }

  /// Such calls wait for the weights. This is the widest tile of these rows that leaves few units
  /// idle, if `tiles` lie down the rows, with as many weights on their way as there is room for.
  Schedule narrow(int64_t rows, int64_t tiles) const {
    const DeviceLimits& device = *hardware_.device;
    const Multiplier& multiplier = product_.multiplier;
    const auto tasks_of = [&](int64_t columns) {
      return tiles * ceil_div(largest(product_.right.own.extent), columns);
    };
    int64_t columns = 64;
    while (columns > 16 && 10 * tasks_of(columns) < 9 * device.units) columns /= 2;
    const int64_t each = columns / 16;
    const Sizes sizes = multiplier.uses_tensor_cores
                            ? Sizes{rows, columns, 2, rows == 16 ? 4 : 4 * each}
                            : Sizes{rows, columns, rows / 8, each};
    const int64_t depth_bytes = rows + columns <= 48 ? 512 : rows + columns < 128 ? 256 : 128;
    const int64_t room = device.shared_bytes / (tasks_of(columns) > device.units ? 2 : 1);
    const int64_t stages = room / ((rows + columns) * (depth_bytes + 2 * tile::kDeviceAlignment));
    const Schedule schedule =
        schedule_of(sizes, depth_bytes / size_of(multiplier.operands),
                    std::clamp<int64_t>(stages, 1, device.has_async_copies ? 8 : 2));
    const bool fills_warpgroup = rows == 64 && columns == 64 && multiplier.suits_warpgroups(device);
    return fills_warpgroup ? schedule.with("warpgroups", 1) : schedule;
  }

  /// Smaller tiles take three stages, so that two tasks fit a multiprocessor. One that has it to
  /// itself takes deeper blocks instead, since nothing runs during its barriers.
  Schedule on_warpgroups(const Sizes& sizes) const {
    const int64_t lines = sizes.rows + sizes.columns;
    const int64_t whole = largest(product_.left.depth.extent);
    const bool is_deep = lines <= 256 && passes(sizes) <= hardware_.device->units && whole >= 1024;
    const int64_t depth = (is_deep ? 2 : 1) * tile::kSwizzledRow;
    const int64_t stages = std::min<int64_t>(ceil_div(whole, depth), lines == 256 ? 3 : 4);
    return schedule_of(sizes, depth, stages).with("warpgroups", 1);
  }

  int64_t row_tiles(const Sizes& sizes) const { return ceil_div(rows_, sizes.rows); }

  /// A tile is done once for each group that it has.
  int64_t passes(const Sizes& sizes) const {
    const int64_t batches = largest(product_.batch.extent);
    const int64_t down =
        product_.group ? row_tiles(sizes) + batches - 1 : row_tiles(sizes) * batches;
    return down * ceil_div(largest(product_.right.own.extent), sizes.columns);
  }

  /// For the busiest unit: multiply-adds, loads from shared memory, and copies into it.
  double cost(const Schedule& schedule) const {
    const DeviceLimits& device = *hardware_.device;
    const Sizes sizes = sizes_of(schedule);
    const int64_t turns = ceil_div(passes(sizes), device.units);
    const auto per = [](double weight, int64_t count) {
      return weight / static_cast<double>(count);
    };
    const double copy = product_.multiplier.uses_tensor_cores ? 48 : 12;
    const double arithmetic =
        schedule.knobs.contains("warpgroups")
            ? 0.6
            : 1 + per(1, sizes.thread_rows) + per(device.is_cpu ? 4 : 1, sizes.thread_columns);
    const double each = arithmetic + per(copy, sizes.rows) + per(copy, sizes.columns);
    // A multiprocessor needs a warp for each of its four schedulers.
    const double idle =
        device.is_cpu ? 1 : std::max(per(4 * tile::kWarp, turns * sizes.threads()), 1.0);
    return static_cast<double>(turns * sizes.rows * sizes.columns) * each * idle;
  }

  const Problem& problem_;
  const Hardware& hardware_;
  KernelBuilder builder_;
  Operands product_;
  int64_t rows_;
};

Schedule initial(const Problem& problem) { return Chooser(problem).ranked().at(0); }

std::vector<Schedule> vary(const Problem& problem, const Schedule& current) {
  constexpr size_t kSizesToTry = 6;
  constexpr int64_t kMostSplit = 64;
  if (current.knobs.contains("library") || current.knobs.contains("cutlass"))
    return cutlass_schedules(problem);
  const Chooser chooser(problem);
  std::vector<Schedule> found = chooser.ranked();
  // The best few for warps, and the best few for warpgroups.
  std::array<size_t, 2> counts{};
  std::erase_if(found, [&](const Schedule& own) {
    return ++counts.at(own.knobs.count("warpgroups")) > kSizesToTry;
  });
  for (const Schedule& next :
       {current.with("depth", current["depth"] * 2), current.with("depth", current["depth"] / 2),
        current.with("stages", std::min<int64_t>(current["stages"] + 1, 5)),
        current.with("stages", current["stages"] - 1)}) {
    if (chooser.allows(next)) found.push_back(next);
  }
  if (problem.group.family == Family::grouped) {
    if (current.knobs.contains("split")) {
      const auto is_few = [](const Schedule& next) { return next["split"] <= kMostSplit; };
      std::ranges::copy(halve_and_double(current, {"split"}, is_few), std::back_inserter(found));
    }
    return found;
  }
  if (problem.hardware.device->has_library && as_library_call(problem))
    found.push_back({{{"library", 1}}});
  // Last, since each takes a minute to build.
  std::ranges::copy(cutlass_schedules(problem), std::back_inserter(found));
  return found;
}

}  // namespace

FamilySchedules schedules() { return {initial, vary, build}; }

std::vector<std::pair<FewRows, Schedule>> for_few_rows(const Problem& problem) {
  return Chooser(problem).for_few_rows();
}

}  // namespace sunward::simt::contraction
