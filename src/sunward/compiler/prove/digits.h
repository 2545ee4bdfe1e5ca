#pragma once

#include <functional>

#include "sunward/core/graph/index.h"

// Kernels take a thread's or a task's number apart with `/` and `%`. With a variable for each
// digit, their formulas are linear, which makes them far easier to invert and to decide.

namespace sunward::prove {

struct Digits {
  Axes axes;    ///< The highest first.
  Index value;  ///< It may pass the extent, if that is no multiple of the radices.
};

/// Splits `whole` wherever one of `uses` divides it.
Digits split_into_digits(const Axis& whole, const Indices& uses);

/// Quotients of `whole` that stand for all the cuts that `uses` make and that divide its extent.
Indices exact_cuts(const Axis& whole, const Indices& uses);

/// The same value, as a sum of digits that do not overlap: `x + 8 * (x / 4)` becomes
/// `x % 4 + 12 * (x / 4)`. Only divisions of what `is_unknown` count.
Index as_digits(const Index& formula, const std::function<bool(const Index&)>& is_unknown);
/// Of every division. An address in this form gives up its coordinates to the index algebra.
Indices as_digits(const Indices& formulas);

}  // namespace sunward::prove
