#pragma once

#include <vector>

#include "sunward/compiler/prove/check.h"

namespace sunward::prove {

/// Bank conflicts and uncoalesced accesses, as the first warp of the first task meets them in the
/// first turn of each loop.
std::vector<Warning> find_slow_accesses(const tile::Kernel& kernel);

}  // namespace sunward::prove
