#pragma once

#include "sunward/compiler/schedule/schedule.h"

namespace sunward::contraction_family {

/// The kernel of a Product on a CPU. contraction.cpp explains its knobs.
ScheduledKernel build(const Problem& problem, const Schedule& schedule);

}  // namespace sunward::contraction_family
