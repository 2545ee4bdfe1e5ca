#pragma once

#include "sunward/tuning/knowledge/experience.h"

namespace sunward::knowledge {

/// The trials that Sunward is shipped with. `make starter-store` measures them anew.
std::vector<Trial> starter_trials();

/// One line of starter.jsonl, for trials that began from one state and schedule.
std::string starter_line(const std::vector<Trial>& trials);

}  // namespace sunward::knowledge
