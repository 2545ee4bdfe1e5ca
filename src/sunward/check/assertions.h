#pragma once

#include "sunward/check/reaching.h"

namespace sunward::check {

/// Throws Doubt unless all that the kernel asserts about its labels is proved.
void prove_assertions(const Sites& sites, ReachingWrites& writes, Prover& prover);

}  // namespace sunward::check
