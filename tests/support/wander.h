#pragma once

#include <random>

#include "sunward/compiler/schedule/schedule.h"

namespace sunward::cases {

/// A schedule that tuning could reach in this many steps.
inline Schedule wander(const Problem& problem, int steps, std::mt19937& random) {
  Schedule schedule = default_schedule(problem);
  for (int step = 0; step < steps; ++step) {
    const std::vector<Schedule> near = neighbours(problem, schedule);
    if (!near.empty()) schedule = near[random() % near.size()];
  }
  return schedule;
}

}  // namespace sunward::cases
