#pragma once

#include "sunward/core/tile/kernel.h"

namespace sunward::tile {

/// A one-thread kernel in which all of the given kernel's threads take each statement together.
/// Without a race, that is what they compute in any order. Every operation gets a first axis
/// `thread`, which stays `spread`, and registers get a first dimension for it. Joins and fragments
/// become operations. A vector axis comes last, as it does in compiled code.
Kernel lockstep(Kernel kernel);

}  // namespace sunward::tile
