#pragma once

#include "sunward/check/check.h"
#include "sunward/check/smt.h"

namespace sunward::check {

struct Replay {
  std::optional<Counterexample> counterexample;
  std::string obstacle;  ///< Why it did not run to the end, if it found nothing and did not.
};

/// Runs the kernel in the tile interpreter and watches every property, starting with the sizes
/// and tasks of `suspect`.
Replay replay(const tile::Kernel& kernel, const Point& suspect, Deadline deadline);

}  // namespace sunward::check
