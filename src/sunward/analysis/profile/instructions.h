#pragma once

#include "sunward/core/tile/kernel.h"

namespace sunward::profile {

/// About how many instructions a CPU with vectors of `lanes` runs for all of a kernel's tasks, from
/// its lowered code.
double estimate_instructions(const tile::Kernel& scheduled, int64_t lanes,
                             const Substitution& sizes);

}  // namespace sunward::profile
