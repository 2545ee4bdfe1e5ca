#pragma once

#include <functional>
#include <optional>
#include <string>

#include "sunward/analysis/measure/timing.h"
#include "sunward/tuning/judge/contestant.h"
#include "sunward/tuning/judge/examiner.h"

// The whole judge: a candidate and a baseline take turns on inputs that neither has seen, and the
// clock, the right answers and the verdict stay in this process. docs/tuning/bench.md has the
// rules.

namespace sunward {

struct ContestRules {
  bool cold = true;
  double seconds = 10;  ///< After this long, sampling ends though the interval is still wide.
  /// The same, if both sides' calls take under a millisecond.
  std::optional<double> seconds_if_quick;
  double tolerance = 0;  ///< For a coarser precision that was declared.
  std::optional<UpstreamRule> upstream;
  std::function<void()> after_turn;
  /// If not, the candidate is only timed and checked on ordinary inputs, as a yardstick is.
  bool looks_for_trouble = true;
};

struct ContestTimes {
  double seconds = 0;  ///< The medians, for one call.
  double baseline_seconds = 0;
  Ratio speedup;
  bool is_conclusive = false;  ///< Whether the interval is within 5%.
  int rounds = 0;
  int64_t batch = 1;          ///< The candidate's calls in a turn.
  double crossing_share = 0;  ///< Of its time: what an empty turn takes.
  std::optional<double> device_seconds;
};

struct Outcome {
  Status status = Status::passed;
  std::string cause;
  std::string message;
  Accuracy accuracy;
  std::optional<ContestTimes> times;  ///< If it passed.
  bool is_degenerate = false;
  bool calls_reference = false;
  bool releases_memory = false;  ///< After each turn, since there was no room to keep it.
  std::string preparation;       ///< The candidate's word from Contestant::prepare.
};

/// A contestant, and how it is to prepare for this workload.
struct Side {
  Contestant& contestant;
  std::string recipe;
};

/// After a failure, a contestant may be dead or out of step, and must not be used again.
Outcome hold_contest(Reference& reference, const Side& candidate, const Side& baseline,
                     const SharedFile& file, const ContestRules& rules);

}  // namespace sunward
