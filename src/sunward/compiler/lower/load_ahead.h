#pragma once

#include "sunward/core/tile/kernel.h"

namespace sunward::tile {

/// In the body of the strip along `lane`, puts a `prefetch` of each element some operations before
/// its first use, while `spare_vectors` registers can hold what has been loaded. An in-order core
/// would otherwise wait for every load. Each element is one that the body is sure to read. Updates
/// of different registers may change places, so that fewer loaded values wait.
Block load_ahead(const Kernel& kernel, Block body, const std::string& lane, int64_t spare_vectors);

}  // namespace sunward::tile
