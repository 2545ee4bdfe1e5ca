#pragma once

#include <optional>
#include <string>

#include "sunward/app/report/page.h"
#include "sunward/systems/agent/run/record.h"
#include "sunward/systems/agent/run/scheduler.h"

namespace sunward {

/// Of `sunward agent check` and `estimate`.
struct PlanReport {
  std::optional<agent::Objection> objection;
  double cost_seconds = 0;
  double check_seconds = 0;
  std::optional<agent::Estimate> estimate;
};

std::string terminal_text(const PlanReport& report);
std::string json_text(const PlanReport& report);

/// Of `sunward agent run`, without its result.
std::string terminal_text(const agent::Record& record);
std::string json_text(const agent::Record& record);
Page page_of(const agent::Record& record);

}  // namespace sunward
