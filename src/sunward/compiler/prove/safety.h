#pragma once

#include "sunward/compiler/prove/prover.h"
#include "sunward/compiler/prove/sites.h"

// The properties that need no data flow. Each function throws Doubt unless it has a proof.

namespace sunward::prove {

void prove_bounds(const Sites& sites, Prover& prover);
/// All of a task's threads reach each collective.
void prove_convergence(const Sites& sites, Prover& prover, int64_t threads);
/// Between tasks, threads and lanes, and with asynchronous copies.
void prove_no_races(const Sites& sites, Prover& prover);

}  // namespace sunward::prove
