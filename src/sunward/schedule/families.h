#pragma once

#include "sunward/schedule/schedule.h"

namespace sunward {

/// The functions of schedule.h, for one family.
struct FamilySchedules {
  Schedule (*initial)(const Problem&);
  std::vector<Schedule> (*neighbours)(const Problem&, const Schedule&);
  ScheduledKernel (*build)(const Problem&, const Schedule&);
};

FamilySchedules map_schedules();
FamilySchedules contraction_schedules();
FamilySchedules winograd_schedules();
FamilySchedules window_schedules();
/// For the row and attention families.
FamilySchedules row_schedules();
FamilySchedules ordered_schedules();

/// How many tasks to aim for, given the vector operations in all: enough to even out the threads'
/// progress, but one if waking a thread would cost more than the work.
int64_t task_target(const Hardware& hardware, int64_t operations);
/// `current` with the knob "tasks" made smaller and larger.
std::vector<Schedule> vary_tasks(const Problem& problem, const Schedule& current);

}  // namespace sunward
