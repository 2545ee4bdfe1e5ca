#pragma once

#include "sunward/compiler/prove/prover.h"

// Guesses at the values of variables that make index formulas equal to others. They are only
// guesses: whoever uses one proves that it does what is wanted.

namespace sunward::prove {

struct Equations {
  Indices formulas;
  Indices targets;  ///< Free of the unknowns.
  Axes unknowns;
  /// Where an unknown is known only modulo something, the last value up to this one is taken.
  Substitution latest;
  Facts limits;  ///< On the unknowns.
};

/// Reads the unknowns off as the digits of the targets, which are simplified under `facts`. Those
/// that the equations leave open are absent.
Substitution invert(const Equations& equations, Prover& prover, const Facts& facts);

/// Gives each of `unknowns` that has no value yet the largest that `limits` plainly allow.
void take_latest(Substitution& values, const Axes& unknowns, const Facts& limits);

}  // namespace sunward::prove
