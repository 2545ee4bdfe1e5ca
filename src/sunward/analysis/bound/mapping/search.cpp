#include "sunward/analysis/bound/mapping/search.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "sunward/core/base/integers.h"

namespace sunward::mapping {
namespace {

using Sizes = std::vector<int64_t>;
using Order = std::vector<int>;

constexpr size_t kMostOrders = 720;
constexpr size_t kMostSizes = 4096;
/// How many sizes on each side of the best one a refinement tries.
constexpr std::ptrdiff_t kReach = 48;

bool is_in_a_window(const Workload& workload, int axis) {
  for (const Operand& operand : workload.operands) {
    for (const auto& [terms] : operand.subscripts) {
      if (terms.size() > 1 && std::ranges::count(terms, axis, &Subscript::Term::axis) > 0)
        return true;
    }
  }
  return false;
}

/// For each number of tiles, the smallest tile that gives it: a larger one costs room and saves
/// nothing, except in a strided window, where the short last tile may skip elements. Ascending.
Sizes useful_tiles(int64_t size, bool is_window) {
  Sizes tiles;
  for (int64_t tile = size; tile > 1;) {
    tiles.push_back(tile);
    tile -= tiles.size() < kMostSizes ? 1 : ceil_div(tile, 100);
    if (!is_window) tile = ceil_div(size, ceil_div(size, tile));
  }
  tiles.push_back(1);
  std::ranges::reverse(tiles);
  return tiles;
}

/// `count` of them or fewer, spaced by ratio, with both ends.
Sizes thinned(const Sizes& tiles, size_t count) {
  if (tiles.size() <= count) return tiles;
  Sizes kept;
  for (size_t i = 0; i + 1 < count; ++i) {
    const double wanted = std::pow(static_cast<double>(tiles.back()),
                                   static_cast<double>(i) / static_cast<double>(count - 1));
    kept.push_back(*std::ranges::lower_bound(tiles, std::llround(wanted)));
  }
  kept.push_back(tiles.back());
  kept.erase(std::ranges::unique(kept).begin(), kept.end());
  return kept;
}

/// Axes that index the same operands lose nothing by having their loops side by side, so only the
/// order of such groups matters.
std::vector<Order> useful_orders(const Workload& workload, bool& is_exhaustive) {
  const AxisSet shareable = workload.shareable_axes();
  std::map<std::pair<uint64_t, bool>, Order> by_users;
  for (int axis = 0; axis < workload.axis_count(); ++axis) {
    std::bitset<kMaxOperands> users;
    for (size_t i = 0; i < workload.operands.size(); ++i)
      users[i] = workload.operands[i].axes[axis];
    by_users[{users.to_ullong(), shareable[axis]}].push_back(axis);
  }
  std::vector<Order> groups;
  for (const auto& [users, axes] : by_users) groups.push_back(axes);
  std::ranges::sort(groups);
  std::vector<Order> orders;
  for (bool has_next = true; has_next; has_next = std::ranges::next_permutation(groups).found) {
    if (orders.size() == kMostOrders) {
      is_exhaustive = false;
      break;
    }
    Order& order = orders.emplace_back();
    for (const Order& group : groups) order.insert(order.end(), group.begin(), group.end());
  }
  return orders;
}

/// Ways to give `copies` buffers different parts of the result, along one axis or two.
std::vector<PerAxis> spreads(const Workload& workload, int64_t copies) {
  AxisSet parallel = workload.shareable_axes();
  for (const Operand& operand : workload.operands) {
    if (operand.is_written) parallel &= operand.axes;
  }
  std::vector<PerAxis> all{Level::ones()};
  for (int first = 0; copies > 1 && first < workload.axis_count(); ++first) {
    if (!parallel[first]) continue;
    all.emplace_back(Level::ones())[first] = copies;
    for (int second = first + 1; second < workload.axis_count(); ++second) {
      for (int64_t ways = 2; parallel[second] && ways * 2 <= copies; ways *= 2) {
        PerAxis& spread = all.emplace_back(Level::ones());
        spread[first] = ways;
        spread[second] = copies / ways;
      }
    }
  }
  return all;
}

/// Finds the innermost level of a mapping whose other levels are settled.
class LevelSearch {
 public:
  LevelSearch(const Workload& workload, const Architecture& architecture, Mapping outer,
              Search& result)
      : workload_(workload),
        architecture_(architecture),
        trial_(std::move(outer)),
        result_(result),
        orders_(useful_orders(workload, result.is_exhaustive)) {
    const int buffer = static_cast<int>(trial_.levels.size());
    const PerAxis extents = buffer == 0 ? workload.sizes : trial_.levels.back().tiles;
    for (int axis = 0; axis < workload.axis_count(); ++axis) {
      tiles_.push_back(useful_tiles(extents[axis], is_in_a_window(workload, axis)));
      if (tiles_.back().size() > kMostSizes) result.is_exhaustive = false;
    }
    const int64_t outer_copies = buffer == 0 ? 1 : architecture.buffers[buffer - 1].count;
    spreads_ = spreads(workload, architecture.buffers[buffer].count / outer_copies);
    trial_.levels.push_back({buffer});
  }

  Found run(int64_t effort) {
    const std::vector<Sizes> grid = grid_within(
        static_cast<double>(effort) / static_cast<double>(orders_.size() * spreads_.size()));
    for (const PerAxis& spread : spreads_) {
      level().spatial = spread;
      walk(grid, 0);
    }
    if (grid == tiles_) return best_;
    result_.is_exhaustive = false;
    for (const int64_t stop = result_.tried + effort; result_.tried < stop && refine();) {
    }
    return best_;
  }

  std::vector<Found> curve() const {
    std::vector<Found> points;
    for (const auto& [bytes, found] : front_) points.push_back(found);
    return points;
  }

 private:
  Level& level() { return trial_.levels.back(); }

  std::vector<Sizes> grid_within(double points) const {
    for (size_t count = kMostSizes;; count -= std::max<size_t>(count / 16, 1)) {
      std::vector<Sizes> grid;
      double total = 1;
      for (const Sizes& tiles : tiles_)
        total *= static_cast<double>(grid.emplace_back(thinned(tiles, count)).size());
      if (total <= points) return grid;
      if (count > 2) continue;
      for (auto axis = grid.rbegin(); axis != grid.rend() && total > points; ++axis) {
        total /= static_cast<double>(axis->size());
        axis->resize(1);
      }
      return grid;
    }
  }

  void walk(const std::vector<Sizes>& grid, size_t axis) {
    if (axis == grid.size()) {
      for (const Order& order : orders_) {
        level().order = order;
        if (is_allowed()) weigh();
      }
      return;
    }
    for (const int64_t tile : grid[axis]) {
      level().tiles[axis] = tile;
      walk(grid, axis + 1);
    }
  }

  bool is_allowed() const {
    return trial_.levels.size() > 1 || spreads_only_shared_loops(workload_, trial_.levels[0]);
  }

  Sizes near_best(int axis) const {
    const Sizes& tiles = tiles_[axis];
    const auto own = std::ranges::lower_bound(tiles, best_.mapping.levels.back().tiles[axis]);
    return {own - std::min(kReach, own - tiles.begin()), own + std::min(kReach, tiles.end() - own)};
  }

  /// Whether some pair of axes gave a better mapping.
  bool refine() {
    const Cost before = best_.cost;
    for (int first = 0; first < workload_.axis_count(); ++first) {
      for (int second = first; second < workload_.axis_count(); ++second) {
        const Sizes firsts = near_best(first);
        const Sizes seconds = first == second ? Sizes{0} : near_best(second);
        trial_ = best_.mapping;
        for (const int64_t a : firsts) {
          for (const int64_t b : seconds) {
            level().tiles[second] = b;
            level().tiles[first] = a;
            if (is_allowed()) weigh();
          }
        }
      }
    }
    return is_better(best_.cost, before);
  }

  void weigh() {
    const Cost cost = cost_of(workload_, architecture_, trial_);
    ++result_.tried;
    if (best_.cost.levels.empty() || is_better(cost, best_.cost)) best_ = {trial_, cost};
    if (trial_.levels.size() == 1) add_to_front(cost);
  }

  void add_to_front(const Cost& cost) {
    const int64_t bytes = cost.levels[0].buffer_bytes;
    auto larger = front_.upper_bound(bytes);
    if (larger != front_.begin() &&
        std::prev(larger)->second.cost.traffic_bytes() <= cost.traffic_bytes())
      return;
    while (larger != front_.end() && larger->second.cost.traffic_bytes() >= cost.traffic_bytes())
      larger = front_.erase(larger);
    front_[bytes] = {trial_, cost};
  }

  const Workload& workload_;
  const Architecture& architecture_;
  Mapping trial_;
  Search& result_;
  std::vector<Order> orders_;
  std::vector<Sizes> tiles_;
  std::vector<PerAxis> spreads_;
  Found best_;
  std::map<int64_t, Found> front_;  ///< By buffer need.
};

}  // namespace

Search search(const Workload& workload, const Architecture& architecture, int64_t effort) {
  Search result{.is_exhaustive =
                    architecture.buffers.size() == 1 && architecture.buffers[0].count == 1};
  for (size_t buffer = 0; buffer < architecture.buffers.size(); ++buffer) {
    // Until the innermost level has spread the work, the time of arithmetic would hide all else.
    Architecture weighed = architecture;
    if (buffer + 1 < architecture.buffers.size()) weighed.flops_per_second = 0;
    LevelSearch level(workload, weighed, result.best.mapping, result);
    result.best = level.run(effort);
    if (buffer == 0) result.curve = level.curve();
  }
  result.best.cost = cost_of(workload, architecture, result.best.mapping);
  for (Found& point : result.curve) point.cost = cost_of(workload, architecture, point.mapping);
  return result;
}

}  // namespace sunward::mapping
