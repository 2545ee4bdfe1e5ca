#pragma once

#include "sunward/compiler/prove/flow.h"

namespace sunward::prove {

/// Proves that wherever the facts hold, some path has this value for some of its choices.
bool attains(Prover& prover, const Facts& facts, const LabelPaths& paths, const Index& value);

}  // namespace sunward::prove
