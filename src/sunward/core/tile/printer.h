#pragma once

#include <string>

#include "sunward/core/tile/kernel.h"

namespace sunward::tile {

constexpr int kTileTextVersion = 1;

/// The `.tile` text, which docs/core/tile.md describes and `parse_kernel` reads.
std::string print_kernel(const Kernel& kernel);

}  // namespace sunward::tile
