#pragma once

#include "sunward/compiler/prove/reaching.h"

namespace sunward::prove {

/// Throws Doubt unless all that the kernel asserts about its labels is proved.
void prove_assertions(const Sites& sites, ReachingWrites& writes, Prover& prover);

}  // namespace sunward::prove
