#pragma once

#include <optional>
#include <span>

#include "sunward/core/tile/kernel.h"

// A register tile is as wide as a schedule chose, and vectors may be shorter. So all the statements
// that use the tile must run together, for one part of its columns after another.

namespace sunward::tile {

/// Whether it allocates registers whose rows are vectors.
bool allocates_vectors(const Kernel& kernel, const Statement& statement);

/// How many of `statements`, of which the first allocates vectors, pass until none are in use.
size_t life_length(const Kernel& kernel, std::span<const Statement> statements);

/// How many columns of a life matter, if each can go through all of it without the others.
std::optional<Size> independent_columns(const Kernel& kernel, Block life);

/// Copies of all the operations, at any depth.
std::vector<Operation> operations_in(Block block);

}  // namespace sunward::tile
