#include "sunward/compiler/gemm/choose_tiling.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "sunward/compiler/gemm/tiling_rules.h"
#include "sunward/core/base/integers.h"
#include "sunward/error.h"

namespace sunward::gemm {
namespace {

int64_t stages_for(const Product& product, const Tiling& tiling, std::optional<int64_t> wanted) {
  // On sm_80, a short pipeline leaves room for a second block.
  const bool is_large = tiling.rows + tiling.columns > 256;
  const int64_t usual = tiling.style != Style::multistage ? 8 : is_large ? 3 : 4;
  return std::clamp(wanted.value_or(usual), fewest_stages(product.architecture),
                    most_stages(product, tiling));
}

std::vector<Tiling> valid_tiles(const Product& product, Style style) {
  std::vector<Tiling> found;
  for (const int64_t rows : {64, 128, 192, 256}) {
    for (int64_t columns = 16; columns <= 256; columns += 16) {
      for (const int64_t bytes : {64, 128, 256}) {
        const Tiling tiling{.rows = rows,
                            .columns = columns,
                            .depth = bytes / size_of(product.operand_type),
                            .stages = fewest_stages(product.architecture),
                            .style = style};
        if (!fault_of(product, tiling)) found.push_back(tiling);
      }
    }
  }
  return found;
}

/// All, but for their stages: each has the number nearest to the wanted one.
std::vector<Tiling> valid_tilings(const Product& product, std::optional<int64_t> stages) {
  std::vector<Tiling> found;
  for (size_t style = 0; style < kStyleNames.size(); ++style) {
    for (Tiling tiling : valid_tiles(product, static_cast<Style>(style))) {
      tiling.stages = stages_for(product, tiling, stages);
      for (int64_t rows = 1; rows <= 8; rows *= 2) {
        for (int64_t columns = 1; rows * columns <= 8; columns *= 2) {
          tiling.cluster_rows = rows;
          tiling.cluster_columns = columns;
          if (!fault_of(product, tiling)) found.push_back(tiling);
        }
      }
    }
  }
  return found;
}

/// Rules of thumb, as factors on a tiling's cost.
double handicap(const Product& product, const Tiling& tiling) {
  const auto factor = [](bool applies, double value) { return applies ? value : 1; };
  const bool is_multistage = tiling.style == Style::multistage;
  const int64_t row_tiles = ceil_div(product.rows, tiling.rows);
  const bool can_pair = !is_multistage && product.group_rows.empty() && row_tiles % 2 == 0;
  return factor(tiling.depth * size_of(product.operand_type) != (is_multistage ? 64 : 128), 1.05) *
         factor(tiling.cluster_rows != (can_pair ? 2 : 1), 1.03) *
         factor(tiling.cluster_columns != 1, 1.03) *
         factor(tiling.style == Style::warp_specialized, 1.1) *
         factor(!std::has_single_bit(static_cast<uint64_t>(tiling.rows * tiling.columns)), 1.3) *
         factor(tiling.stages < 3, 1.3) * factor(tiling.rows > tiling.columns, 1.01);
}

/// The busiest multiprocessor's work: its tiles' products, and the copies that feed them.
double cost(const Product& product, const Tiling& tiling, int64_t units) {
  const int64_t waves = ceil_div(product.tile_count(tiling), units);
  const int64_t each = (tiling.rows * tiling.columns) + (32 * (tiling.rows + tiling.columns));
  return static_cast<double>(waves * each) * handicap(product, tiling);
}

/// In doublings. Stages are the cheapest thing to give up, and the tile the dearest.
double distance(const Tiling& a, const Tiling& b) {
  const auto apart = [](int64_t x, int64_t y) {
    return std::abs(std::log2(static_cast<double>(x) / static_cast<double>(y)));
  };
  return (2 * (apart(a.rows, b.rows) + apart(a.columns, b.columns) + apart(a.depth, b.depth))) +
         apart(a.cluster_rows, b.cluster_rows) + apart(a.cluster_columns, b.cluster_columns) +
         (0.5 * apart(a.stages, b.stages)) + (a.style == b.style ? 0 : 1.5);
}

}  // namespace

Tiling Wishes::imposed_on(Tiling tiling) const {
  if (tile) std::tie(tiling.rows, tiling.columns, tiling.depth) = std::tuple_cat(*tile);
  if (cluster) std::tie(tiling.cluster_rows, tiling.cluster_columns) = std::tuple_cat(*cluster);
  tiling.stages = stages.value_or(tiling.stages);
  tiling.style = style.value_or(tiling.style);
  return tiling;
}

Tiling nearest_tiling(const Product& product, const Wishes& wishes) {
  const int64_t units = typical_gpu(capability_of(product.architecture)).multiprocessors;
  std::optional<std::pair<double, double>> least;
  Tiling nearest;
  for (const Tiling& tiling : valid_tilings(product, wishes.stages)) {
    const double away = distance(tiling, wishes.imposed_on(tiling));
    if (least && away > least->first) continue;
    const std::pair rank(away, cost(product, tiling, units));
    if (!least || rank < *least) std::tie(least, nearest) = std::tie(rank, tiling);
  }
  return nearest;
}

void check_fits(const Product& product, const Gpu& gpu) {
  const Tiling& own = product.tiling;
  const int64_t limit = gpu.task_shared_bytes();
  if (shared_bytes(product, own) <= limit) return;
  std::vector<Tiling> fitting;
  for (int64_t stages = 2; stages <= own.stages; ++stages) {
    std::ranges::copy_if(
        valid_tilings(product, stages), std::back_inserter(fitting),
        [&](const Tiling& tiling) { return shared_bytes(product, tiling) <= limit; });
  }
  const Tiling nearest =
      std::ranges::min(fitting, {}, [&](const Tiling& tiling) { return distance(tiling, own); });
  throw InputError(
      "`{}` needs {} KiB of shared memory, and {} has {} KiB; the nearest valid one is `{}`",
      own.text(), ceil_div(shared_bytes(product, own), 1024), gpu.architecture(), limit / 1024,
      nearest.text());
}

std::vector<Tiling> promising_tilings(const Product& product, int64_t units, int64_t shared_limit) {
  constexpr size_t kMost = 3;
  std::vector<std::pair<double, Tiling>> ranked;
  for (const Tiling& tiling : valid_tilings(product, std::nullopt)) {
    if (shared_bytes(product, tiling) <= shared_limit)
      ranked.emplace_back(cost(product, tiling, units), tiling);
  }
  std::ranges::stable_sort(ranked, {}, &std::pair<double, Tiling>::first);
  std::vector<Tiling> found;
  for (const auto& entry : ranked) {
    const auto is_alike = [&](const Tiling& other) {
      return other.rows * other.columns == entry.second.rows * entry.second.columns;
    };
    if (found.size() < kMost && std::ranges::none_of(found, is_alike))
      found.push_back(entry.second);
  }
  return found;
}

}  // namespace sunward::gemm
