#pragma once

#include "sunward/compiler/compile/workload.h"
#include "sunward/tuning/verify/runner.h"
#include "sunward/tuning/verify/step_checker.h"

// The interpreter takes fixed sizes, and a model with a flow finds its own as it runs. So one call
// records them, and the next is checked against the graph at those sizes.

namespace sunward {

/// What a call did, as in Workload.
struct CallPath {
  Dims sizes;
  std::vector<int64_t> visits;
};

/// Of each loop, the sizes are those of its last turn up to `turn`. `sizes` has those to keep for
/// the counts that the call does not set.
CallPath record_path(Runner& runner, const Program& program, Dims sizes, int64_t turn);

/// Runs a call of one of the runner's programs, and gives the faults of the `wanted` steps. It
/// checks only in the workload's turn of each loop, and only until a count differs from the
/// workload's.
std::map<size_t, std::string> run_and_check(Runner& runner, size_t which, const Program& program,
                                            const Workload& workload, StepChecker& checker,
                                            const std::vector<bool>& wanted);

/// Sides for branches that lead to stages which no call has visited. Empty if there are none.
std::map<size_t, bool> sides_not_taken(const std::vector<Control>& flow,
                                       const std::vector<int64_t>& visits);

}  // namespace sunward
