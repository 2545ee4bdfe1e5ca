#pragma once

#include "sunward/compiler/schedule/schedule.h"

namespace sunward {

/// The functions of schedule.h, for one family.
struct FamilySchedules {
  Schedule (*initial)(const Problem&);
  std::vector<Schedule> (*neighbours)(const Problem&, const Schedule&);
  ScheduledKernel (*build)(const Problem&, const Schedule&);
};

// clang-format off
namespace map_family { FamilySchedules schedules(); }
namespace contraction_family { FamilySchedules schedules(); ProductSizes main_sizes(const Problem&); }  // Grouped too.
namespace narrow_family { FamilySchedules schedules(); bool suits(const Problem&); }  // For some contractions.
namespace winograd_family { FamilySchedules schedules(); }
namespace planar_family { FamilySchedules schedules(); }
namespace chain_family { FamilySchedules schedules(); }
namespace window_family { FamilySchedules schedules(); }
namespace row_family { FamilySchedules schedules(); }  // Attention too.
namespace paged_family { FamilySchedules schedules(); }
namespace ordered_family { FamilySchedules schedules(); }
// clang-format on

/// How many tasks to aim for, given the vector operations in all: enough to even out the threads'
/// progress, but one if waking a thread would cost more than the work.
int64_t task_target(const Hardware& hardware, int64_t operations);
/// `current` with the knob "tasks" made smaller and larger.
std::vector<Schedule> vary_tasks(const Problem& problem, const Schedule& current);

}  // namespace sunward
