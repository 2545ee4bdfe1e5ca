#pragma once

#include <string>
#include <vector>

#include "sunward/app/report/reports.h"
#include "sunward/tuning/suites/results.h"

// Reports as JSON documents, whose keys docs/app/usage.md lists. Invalid UTF-8 becomes U+FFFD.

namespace sunward {

/// Rises when a key goes or changes its meaning, and not when one is added.
constexpr int kJsonSchema = 1;

std::string json_text(const OptimizeReport& report);
std::string json_text(const BoundReport& report);
std::string json_text(const ProfileReport& report);
std::string json_text(const CheckReport& report);
std::string json_text(const GemmReport& report);
std::string json_text(const RunReport& report);
std::string json_text(const suites::ProblemResult& result);
std::string json_text(const std::vector<suites::ProblemResult>& suite);
std::string json_text_of_starter(const Path& file);
std::string json_text(const MachineReport& report);
std::string json_text(const std::vector<MachineEntry>& machines);

}  // namespace sunward
