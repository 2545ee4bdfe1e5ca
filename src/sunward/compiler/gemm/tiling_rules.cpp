#include "sunward/compiler/gemm/tiling_rules.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "sunward/core/base/integers.h"
#include "sunward/core/machine/gpu.h"

namespace sunward::gemm {
namespace {

constexpr int64_t kWarpGroup = 128;
constexpr int64_t kLargestSide = 256;
constexpr int64_t kLargestCluster = 8;
/// Of a thread's registers, which are at most 240 beside a copying warp group.
constexpr int64_t kMostSums = 208;

bool is_power_of_two(int64_t value) { return std::has_single_bit(static_cast<uint64_t>(value)); }

int64_t shared_limit(Architecture architecture) {
  static const std::array<int64_t, 2> limits{typical_gpu(80).task_shared_bytes(),
                                             typical_gpu(90).task_shared_bytes()};
  return limits.at(static_cast<size_t>(architecture));
}

bool has_style(const Product& product, Style style) {
  if (product.architecture == Architecture::sm_80) return style == Style::multistage;
  if (product.operation == Operation::conv2d) return style == Style::warp_specialized;
  if (product.operation == Operation::grouped_gemm) return style >= Style::pingpong;
  return style != Style::multistage;
}

bool has_cluster(const Tiling& tiling) {
  const int64_t blocks = tiling.cluster_rows * tiling.cluster_columns;
  return is_power_of_two(blocks) &&
         blocks <= (tiling.style == Style::multistage ? 1 : kLargestCluster);
}

/// A side is a multiple of `step`: that of wgmma, for each warp group that shares the tile.
bool has_side(const Tiling& tiling, int64_t side, int64_t step) {
  if (side > kLargestSide) return false;
  return tiling.style == Style::multistage ? side >= 64 && is_power_of_two(side) : side % step == 0;
}

int64_t row_step(const Tiling& tiling) { return tiling.style == Style::cooperative ? 128 : 64; }

/// fp8 sums move to wider registers every 128 steps, and a tile must not straddle that.
int64_t deepest_bytes(const Product& product) {
  const bool is_8_bit_float = is_float(product.operand_type) && size_of(product.operand_type) == 1;
  return product.architecture == Architecture::sm_80 || is_8_bit_float ? 128 : 256;
}

bool has_depth(const Product& product, int64_t depth) {
  const int64_t bytes = depth * size_of(product.operand_type);
  return is_power_of_two(bytes) && bytes >= 64 && bytes <= deepest_bytes(product);
}

/// Each block of a cluster fetches a slice of the tile that they share, in whole swizzle atoms.
bool can_multicast(const Tiling& tiling) { return tiling.columns % (8 * tiling.cluster_rows) == 0; }

int64_t sums_per_thread(const Product& product, const Tiling& tiling) {
  if (tiling.style == Style::multistage) {
    constexpr int64_t kMostThreads = 256;  // More would have under 128 registers each.
    return tiling.rows * tiling.columns / std::min(thread_count(tiling), kMostThreads);
  }
  const bool keeps_two = is_float(product.operand_type) && size_of(product.operand_type) == 1;
  return (keeps_two ? 2 : 1) * tiling.rows * tiling.columns /
         (tiling.style == Style::cooperative ? 2 * kWarpGroup : kWarpGroup);
}

/// The TMA epilogue stages small tiles of the result, and of a matrix that it reads, which share
/// their buffers if their elements are as wide.
int64_t hopper_epilogue_bytes(const Product& product, const Tiling& tiling) {
  const int64_t elements = row_step(tiling) * std::gcd<int64_t>(tiling.columns, 32);
  const int64_t pieces = tiling.rows * tiling.columns / elements;
  const int64_t result_stages = std::min<int64_t>(pieces, 2);
  const int64_t source_stages = std::min<int64_t>(pieces, 4);
  const int64_t result_bytes = elements * size_of(product.result_type);
  int64_t tiles = result_stages * result_bytes;
  int64_t vectors = 0;
  for (const Extra& extra : product.extras) {
    if (!extra.is_matrix()) {
      vectors += extra.by_column ? tiling.columns * size_of(extra.type) : 0;
    } else if (size_of(extra.type) == size_of(product.result_type)) {
      tiles = std::max(source_stages, result_stages + 1) * result_bytes;
    } else {
      tiles += source_stages * elements * size_of(extra.type);
    }
  }
  return tiles + round_up(vectors + 16, 1024);
}

std::string style_choices(const Product& product) {
  std::vector<std::string_view> names;
  for (size_t i = 0; i < kStyleNames.size(); ++i) {
    if (has_style(product, static_cast<Style>(i))) names.push_back(kStyleNames[i]);
  }
  return fmt::to_string(fmt::join(names, ", "));
}

std::string explain_side(const Tiling& tiling, std::string_view what, int64_t side, int64_t step) {
  const std::string rule = tiling.style == Style::multistage
                               ? "sm_80 takes 64, 128 or 256"
                               : fmt::format("{} takes a multiple of {}, up to {}",
                                             name_of(tiling.style), step, kLargestSide);
  return fmt::format("the tile has {} {}, and {}", side, what, rule);
}

}  // namespace

std::array<int64_t, 2> warp_tile(const Tiling& tiling) {
  const bool is_large = std::max(tiling.rows, tiling.columns) == kLargestSide;
  return {is_large ? 64 : tiling.rows / 2, is_large ? 64 : tiling.columns / 2};
}

int64_t thread_count(const Tiling& tiling) {
  if (tiling.style != Style::multistage)
    return (tiling.style == Style::warp_specialized ? 2 : 3) * kWarpGroup;
  const auto [rows, columns] = warp_tile(tiling);
  return 32 * (tiling.rows / rows) * (tiling.columns / columns);
}

int64_t shared_bytes(const Product& product, const Tiling& tiling) {
  const int64_t operands =
      tiling.stages * (tiling.rows + tiling.columns) * tiling.depth * size_of(product.operand_type);
  if (tiling.style == Style::multistage) return operands;  // The epilogue's tiles fit in there.
  const int64_t epilogue = hopper_epilogue_bytes(product, tiling);
  const int64_t barriers = round_up((16 * tiling.stages) + 128, 1024);
  // A block that makes only one tile is done with the operands before its epilogue.
  const bool reuses = tiling.style == Style::warp_specialized;
  return barriers + (reuses ? std::max(operands, epilogue) : operands + epilogue);
}

int64_t fewest_stages(Architecture architecture) {
  return architecture == Architecture::sm_80 ? 3 : 2;
}

int64_t most_stages(const Product& product, Tiling tiling) {
  const int64_t limit = shared_limit(product.architecture);
  tiling.stages =
      limit / ((tiling.rows + tiling.columns) * tiling.depth * size_of(product.operand_type));
  while (tiling.stages > 0 && shared_bytes(product, tiling) > limit) --tiling.stages;
  return tiling.stages;
}

std::optional<Fault> fault_of(const Product& product, const Tiling& tiling) {
  if (!has_style(product, tiling.style)) return Fault::style;
  if (!has_cluster(tiling)) return Fault::cluster;
  if (!has_side(tiling, tiling.rows, row_step(tiling))) return Fault::rows;
  if (!has_side(tiling, tiling.columns, 16)) return Fault::columns;
  if (!has_depth(product, tiling.depth)) return Fault::depth;
  if (!can_multicast(tiling)) return Fault::multicast;
  if (sums_per_thread(product, tiling) > kMostSums) return Fault::registers;
  if (tiling.stages < fewest_stages(product.architecture)) return Fault::stages;
  if (shared_bytes(product, tiling) > shared_limit(product.architecture))
    return Fault::shared_memory;
  return std::nullopt;
}

std::string explain(Fault fault, const Product& product, const Tiling& tiling) {
  const std::string_view architecture = name_of(product.architecture);
  const int64_t element = size_of(product.operand_type);
  switch (fault) {
    case Fault::style:
      return fmt::format("{} on {} has no schedule {}; it has {}", name_of(product.operation),
                         architecture, name_of(tiling.style), style_choices(product));
    case Fault::cluster:
      if (tiling.style == Style::multistage) return "sm_80 has no clusters";
      return fmt::format("the cluster has {} blocks, and may have 1, 2, 4 or 8",
                         tiling.cluster_rows * tiling.cluster_columns);
    case Fault::rows: return explain_side(tiling, "rows", tiling.rows, row_step(tiling));
    case Fault::columns: return explain_side(tiling, "columns", tiling.columns, 16);
    case Fault::depth:
      return fmt::format("the tile's depth is {}, and {} on {} takes a power of two from {} to {}",
                         tiling.depth, name_of(product.operand_type), architecture, 64 / element,
                         deepest_bytes(product) / element);
    case Fault::multicast:
      return fmt::format("{} blocks cannot share the tile's {} columns in slices of 8",
                         tiling.cluster_rows, tiling.columns);
    case Fault::registers:
      return fmt::format("each thread would keep {} sums in registers, and has room for {}",
                         sums_per_thread(product, tiling), kMostSums);
    case Fault::stages:
      return fmt::format("a pipeline on {} needs at least {} stages", architecture,
                         fewest_stages(product.architecture));
    case Fault::shared_memory: break;
  }
  return fmt::format("{} stages of this tile need {} KiB of shared memory, and {} has {} KiB",
                     tiling.stages, ceil_div(shared_bytes(product, tiling), 1024), architecture,
                     shared_limit(product.architecture) / 1024);
}

}  // namespace sunward::gemm
