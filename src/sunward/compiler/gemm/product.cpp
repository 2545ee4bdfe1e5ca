#include "sunward/compiler/gemm/product.h"

#include <fmt/core.h>

#include <algorithm>

#include "sunward/core/base/integers.h"

namespace sunward::gemm {

std::string_view name_of(Architecture architecture) {
  return kArchitectureNames.at(static_cast<size_t>(architecture));
}

std::string_view name_of(Operation operation) {
  return kOperationNames.at(static_cast<size_t>(operation));
}

std::string_view name_of(Style style) { return kStyleNames.at(static_cast<size_t>(style)); }

int capability_of(Architecture architecture) {
  return architecture == Architecture::sm_80 ? 80 : 90;
}

bool suits(Architecture architecture, int capability) {
  return architecture == Architecture::sm_80 ? capability >= 80 : capability == 90;
}

std::string Tiling::text() const {
  const std::string cluster = style == Style::multistage
                                  ? ""
                                  : fmt::format(", cluster {}x{}", cluster_rows, cluster_columns);
  return fmt::format("tile {}x{}x{}{}, stages {}, schedule {}", rows, columns, depth, cluster,
                     stages, name_of(style));
}

int64_t Slide::output() const { return floor_div(input + (2 * padding) - reach() - 1, stride) + 1; }

int64_t Product::left_run() const {
  if (operation == Operation::conv2d) return convolution.channels;
  return left_is_transposed ? rows : depth;
}

int64_t Product::right_run() const {
  if (operation == Operation::conv2d) return convolution.channels;
  return right_is_transposed ? depth : columns;
}

int64_t Product::tallest_part() const {
  return group_rows.empty() ? rows : std::ranges::max(group_rows);
}

int64_t Product::tile_count(const Tiling& with) const {
  int64_t row_tiles = group_rows.empty() ? parts * ceil_div(rows, with.rows) : 0;
  for (const int64_t own : group_rows) row_tiles += ceil_div(own, with.rows);
  return row_tiles * ceil_div(columns, with.columns);
}

}  // namespace sunward::gemm
