#pragma once

#include <functional>

#include "sunward/analysis/measure/timing.h"

namespace sunward {

/// The share of `seconds` in which a thread that only reads the clock was kept from running.
double share_of_time_lost(double seconds, const std::function<double()>& clock = now);

/// Whether other work now takes a part of the cores that this many threads would use. That
/// includes other guests of the host, and a container's quota. It takes a twentieth of a second.
bool is_under_load(int threads);

}  // namespace sunward
