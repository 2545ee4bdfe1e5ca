#pragma once

#include "sunward/analysis/profile/causes.h"

// The rules behind `diagnose`, for each kind of evidence. They leave out the usual advice.

namespace sunward::profile {

Finding from_gpu_counters(const Observation& kernel, const Surroundings& run);
Finding from_cpu_counters(const Observation& program, const Surroundings& run);
/// Without counters: from the kernel's work, its code and any experiments.
Finding from_counts(const Observation& kernel, const Surroundings& run);

/// A unit that is this busy is the limit: few kernels get all of a peak.
constexpr double kBusy = 0.55;

}  // namespace sunward::profile
