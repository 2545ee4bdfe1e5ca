#pragma once

#include "sunward/check/flow.h"

namespace sunward::check {

/// Proves that wherever the facts hold, some strand has this value for some of its choices.
bool attains(Prover& prover, const Facts& facts, const Strands& strands, const Index& value);

}  // namespace sunward::check
