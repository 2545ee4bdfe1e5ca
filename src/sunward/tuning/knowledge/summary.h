#pragma once

#include "sunward/tuning/knowledge/experience.h"

namespace sunward::knowledge {

/// All the trials of one action, for one target, family and cause.
struct Lesson {
  std::string target;
  std::string family;
  std::string cause;
  std::string action;
  int trials = 0;
  int local = 0;
  int kept = 0;
  int failed = 0;
  double ratio = 1;  ///< The geometric mean, without the failures.
  double best_ratio = 1;
  std::string constraint;  ///< Why it is no longer tried, if it is not.
};

/// Those that gained most often come first.
std::vector<Lesson> lessons_of(const Experience& experience);

}  // namespace sunward::knowledge
