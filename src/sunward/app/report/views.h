#pragma once

#include "sunward/app/report/page.h"
#include "sunward/app/report/reports.h"
#include "sunward/tuning/suites/results.h"

// Each report as a page, and as plain lines for a person. Users' names are made printable.

namespace sunward {

/// The kernels' work and source come from the artifact.
Page page_of(const OptimizeReport& report, const Path& artifact);
Page page_of(const BoundReport& report);
Page page_of(const ProfileReport& report);
Page page_of(const std::vector<suites::ProblemResult>& results, const Path& problem);

std::string terminal_text(const OptimizeReport& report);
/// These two list only the layers that matter most, unless `all_layers`.
std::string terminal_text(const BoundReport& report, bool all_layers);
std::string terminal_text(const ProfileReport& report, bool all_layers);
std::string terminal_text(const suites::ProblemResult& result);
std::string terminal_text(const std::vector<suites::ProblemResult>& suite);
std::string terminal_text(const CheckReport& report);
std::string terminal_text(const GemmReport& report);
std::string terminal_text(const RunReport& report);
std::string terminal_text(const MachineReport& report);
std::string terminal_text(const std::vector<MachineEntry>& machines);

}  // namespace sunward
