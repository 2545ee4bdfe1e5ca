#pragma once

#include "sunward/tuning/knowledge/actor.h"
#include "sunward/tuning/optimize/built_bounds.h"
#include "sunward/tuning/optimize/setup.h"

// A build, in the terms of the knowledge store.

namespace sunward {

/// Steps that have the same code, such as one layer of every block. They are tuned as one.
struct Tunable : knowledge::Subject {
  std::vector<size_t> steps;
};

knowledge::Place place_of(const Setup& setup, Timing timing);

/// Profiles a build with default schedules. `seconds` is by step. Kernels that a user wrote are
/// left out.
std::vector<Tunable> tunables_of(const Compiler& compiler, const Build& build,
                                 const std::vector<double>& seconds, const BuiltBounds& bounds,
                                 const Setup& setup, Timing timing);

std::vector<knowledge::Move> moves_from(const Problem& problem, const Schedule& current);

}  // namespace sunward
