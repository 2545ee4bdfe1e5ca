#pragma once

#include "sunward/core/machine/machine.h"

namespace sunward {

/// One pass over this computer's ceilings for `threads` threads, in about a quarter of a second.
/// A bound must never be beaten and a busy machine reads low, so each rate is that of the best
/// short slices of work, times the cores. Threads beyond the usable CPUs add nothing.
Machine measure_ceilings(int threads);

/// The fp32 FLOP/s that `threads` threads get right now, averaged over about 20 ms.
double live_flops(int threads);

}  // namespace sunward
