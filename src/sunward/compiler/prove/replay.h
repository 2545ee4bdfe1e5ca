#pragma once

#include "sunward/compiler/prove/check.h"
#include "sunward/compiler/prove/smt.h"

namespace sunward::prove {

/// Where a proof failed.
struct Suspect {
  Point point;   ///< It may have a second task, in primed variables.
  Indices task;  ///< As in Sites. Empty if that is not known.
};

struct Replay {
  std::optional<Counterexample> counterexample;
  std::string obstacle;  ///< Why it did not run to the end, if it found nothing and did not.
};

/// Runs the kernel in the tile interpreter and watches every property, starting with the sizes
/// and tasks of `suspect`.
Replay replay(const tile::Kernel& kernel, const Suspect& suspect, Deadline deadline);

}  // namespace sunward::prove
