#pragma once

#include <optional>

#include "sunward/core/tile/kernel.h"

// Forms of lowered code that every printer treats in a special way.

namespace sunward::tile {

/// One step of a sum of products: `target = target + select(counts, a * b, 0)`.
struct ProductStep {
  Expr a;
  Expr b;
  Expr counts;  ///< The constant true if there is no select.
};

/// Only these may fuse a multiply with an add. Any other product is rounded, whoever reads it.
std::optional<ProductStep> product_step(const Operation& operation);

/// A loop that changes nothing unless a boolean in memory is set, and so is skipped without it.
/// That is how a kernel keeps a slow path for rare data:
///
///     for k in 0..n: y[k] = select(flag[0], f(k), y[k])  ->  if (flag[0]) for k in 0..n: y[k] =
///     f(k)
struct FlaggedLoop {
  Expr flag;
  Block body;  ///< For when the flag is set.
};

std::optional<FlaggedLoop> flagged_loop(const Kernel& kernel, const For& loop);

}  // namespace sunward::tile
