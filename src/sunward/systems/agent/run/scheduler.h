#pragma once

#include <map>
#include <string>
#include <vector>

#include "sunward/systems/agent/run/history.h"

namespace sunward::agent {

struct Schedule {
  size_t width = 1;  ///< How many passes of a loop run at once.
  /// A read-only call is sent again once this share of its tool's calls would have ended. 0 never
  /// does.
  double hedge_share = 0;
  std::map<std::string, double> hedge_seconds;  ///< That time, for each tool with enough samples.

  /// Such as "serial", or "parallel over 4 contexts, hedged at 75%".
  std::string text() const;
};

/// Modelled.
struct Forecast {
  Schedule schedule;
  double mean_seconds = 0;
  double slow_seconds = 0;  ///< One run in twenty takes longer.
};

struct ScheduleOptions {
  enum class Style : uint8_t { automatic, serial, parallel, hedged };

  Style style = Style::automatic;
  size_t contexts = 4;
  size_t open_contexts = 1;  ///< Those that need no starting.
};

struct Estimate {
  std::vector<Forecast> forecasts;  ///< From the plainest on.
  size_t chosen = 0;
  std::vector<std::string> unmeasured;  ///< Tools whose latency is only assumed.
};

/// Plays the program many times under each schedule that the options allow, with latencies, tests
/// and loops' lengths drawn from the history.
Estimate estimate(const Program& program, const History& history, const ScheduleOptions& options);

/// Whether the passes of a loop can be run ahead: it only reads, and its calls use its item.
bool can_fan_out(const Instruction& loop);

/// Whether, by its contract, the tool goes to its page from any other.
bool starts_afresh(const Tool& tool);

}  // namespace sunward::agent
