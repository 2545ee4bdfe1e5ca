#pragma once

#include "sunward/core/tile/kernel.h"
#include "sunward/systems/tables/fused/region.h"

namespace sunward::tables {

/// A region as one loop over a batch, in the compiler's tile IR. Its parameters are:
///  - each input's values, each followed by its validity if it has any;
///  - the region's integers, and its reals;
///  - each output in the same way;
///  - if it has checks, a byte for each row, which is set if the row needs the interpreter: for a
///    decimal that leaves 64 bits, say, or a cast that fails.
struct RegionLoop {
  tile::Kernel kernel;
  std::vector<bool> outputs_with_nulls;
  bool has_checks = false;
};

/// `inputs_with_nulls` has a bit for each of the region's inputs.
RegionLoop loop_of(const Region& region, uint64_t inputs_with_nulls);

}  // namespace sunward::tables
