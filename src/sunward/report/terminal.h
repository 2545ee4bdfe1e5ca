#pragma once

#include <string>
#include <vector>

#include "sunward/report/reports.h"

// Reports as plain lines for a person. Users' names are made printable.

namespace sunward {

std::string terminal_text(const OptimizeReport& report);
/// Lists only the layers with the largest bounds, unless `all_layers`.
std::string terminal_text(const BoundReport& report, bool all_layers);
std::string terminal_text(const RunReport& report);
std::string terminal_text(const MachineReport& report);
std::string terminal_text(const std::vector<MachineEntry>& machines);

}  // namespace sunward
