#pragma once

#include "sunward/compiler/schedule/schedule.h"

namespace sunward::simt {

/// Whether a model's group is a product of dense matrices, with an epilogue that CUTLASS can do.
bool suits_cutlass(const Problem& problem);
/// For such a contraction, if the device allows them: the few that are worth a build.
std::vector<Schedule> cutlass_schedules(const Problem& problem);
ScheduledKernel as_cutlass_call(const Problem& problem, const Schedule& schedule);

}  // namespace sunward::simt
