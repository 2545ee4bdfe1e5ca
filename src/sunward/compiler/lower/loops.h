#pragma once

#include <set>

#include "sunward/core/tile/kernel.h"

// What the passes that turn tile operations into loops have in common.

namespace sunward::tile {

/// Null if there is none.
const Axis* vector_axis(const TileAxes& axes);
TileAxes without_vector(TileAxes axes);

/// Takes from `predicate` the conditions that use `variable`.
Predicate take_conditions(Predicate& predicate, const std::string& variable);

/// Wraps `body` in loops. Each condition and prefetch goes just inside the last loop that it uses.
Block nest_loops(const TileAxes& loops, Predicate domain, std::vector<Expr> prefetches, Block body);

/// The places along `axis`, of fixed extent, where a guard in `values` changes, with both ends.
std::set<int64_t> breakpoints(const std::vector<Expr>& values, const Axis& axis);

/// The value that an operation's reducer leaves others unchanged by.
Expr reduction_identity(const Operation& operation);

}  // namespace sunward::tile
