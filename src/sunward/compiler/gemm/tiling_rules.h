#pragma once

#include <optional>
#include <string>

#include "sunward/compiler/gemm/product.h"

// Which tilings CUTLASS can build, and a GPU can run, for a product that has no objection.

namespace sunward::gemm {

enum class Fault : uint8_t {
  style,
  cluster,
  rows,
  columns,
  depth,
  multicast,
  registers,
  stages,
  shared_memory,
};

std::optional<Fault> fault_of(const Product& product, const Tiling& tiling);
std::string explain(Fault fault, const Product& product, const Tiling& tiling);

/// The rows and columns of one warp's share of a tile, on sm_80.
std::array<int64_t, 2> warp_tile(const Tiling& tiling);
int64_t thread_count(const Tiling& tiling);
/// For one block. It is never less than CUTLASS takes, which every build asserts.
int64_t shared_bytes(const Product& product, const Tiling& tiling);

int64_t fewest_stages(Architecture architecture);
/// That fit in shared memory, whatever `tiling` has.
int64_t most_stages(const Product& product, Tiling tiling);

}  // namespace sunward::gemm
