// Plays a fleet through the live batcher, on a clock of its own.
#pragma once

#include "sunward/systems/fleet/batcher.h"

namespace sunward::fleet {

struct SimulationOptions {
  double seconds = 30;
  double warm_up = 0;    ///< Seconds before those, whose requests do not count.
  double jitter = 0.05;  ///< Each batch takes its time, and more or less by up to this share.
  /// The seconds that the front spends on each request, one after another.
  double handling = 0;
  /// From a robot to the batcher and back. A server that ends a batch takes its next one before
  /// those robots can ask again.
  double transit = 0;
  /// If not, there is no plan to follow. Each robot asks at its full rate, or as soon after that as
  /// it has its last answer.
  bool is_controlled = true;
  /// Whether a robot that follows a plan asks for no action until it has its last, as with openpi's
  /// client. It then loses turns if answers take longer than its period.
  bool robots_wait = false;
  /// Without control, each robot first asks within this share of its period. It matters for good:
  /// robots that share a batch get their answers together, and so share the next one too.
  double stagger = 1;
  uint32_t seed = 0;
};

/// In a second, for one stream.
struct Outcome {
  double requests = 0;
  double timely = 0;
};

/// With the plan's robots. It is seeded.
std::vector<Outcome> simulate(const Problem& problem, const Plan& plan,
                              const SimulationOptions& options);

}  // namespace sunward::fleet
