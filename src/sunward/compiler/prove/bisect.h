#pragma once

#include "sunward/compiler/prove/smt.h"

namespace sunward::prove {

/// Decides a formula by halving the box of its variables until intervals settle each part. Chains
/// of divisions cost it nothing, unlike Z3, but a large box may. It gives up after `most_boxes`.
Smt::Answer bisect(const Formula& formula, int64_t most_boxes, Point& example);

}  // namespace sunward::prove
