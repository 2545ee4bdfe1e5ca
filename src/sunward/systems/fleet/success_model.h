// How often a task succeeds, by the target's speed and the policy's latency.
//
//     success = S0(k * speed), with k = 1 + a * age + b * idle
//
// So latency acts as a faster target would. S0 is a falling S-curve, whose top, floor, middle,
// width and skew are all fitted. The model is that of VLALagBench (arXiv 2611.03103).
//
// That plain model is fitted, and so is one that may depart from it as real tasks do. Predictions
// weigh the two by their evidence, so the departures cost little where the trials do not show them.
#pragma once

#include <vector>

#include "sunward/systems/fleet/control.h"
#include "sunward/systems/fleet/posterior.h"

namespace sunward::fleet {

struct Trial {
  Setting setting;
  int64_t episodes = 0;
  int64_t successes = 0;
};

/// A mean, and the interval that holds 90%.
struct Estimate {
  double mean = 0;
  double low = 0;
  double high = 0;
};

/// Of one task and one policy. It is a seeded sample of the posterior, so the same trials give the
/// same answers in any order, and what they do not determine gets wide intervals.
class SuccessModel {
 public:
  static constexpr int64_t kMostSettings = 2000;

  /// Throws InputError.
  explicit SuccessModel(std::vector<Trial> trials);

  /// It leans toward the trials nearby, and its interval is wider, as far as the trials scatter
  /// about the model by more than luck.
  Estimate predict(const Setting& setting) const;
  double chance_of_plain() const;
  Estimate cost_of_age() const;
  Estimate cost_of_idling() const;
  /// Those of one setting are joined.
  const std::vector<Trial>& trials() const { return trials_; }

  struct Sample {
    Point z{};
    bool is_plain = true;
  };

  /// What the parameters are relative to.
  struct Scales {
    double speed = 1;
    double least_horizon = 1, most_horizon = 1;  ///< Of the trials.
    bool has_horizons = false;  ///< Whether the trials show what the horizon alone does.
  };

 private:
  /// By how much a setting's trials lie above the model, in deviations of one episode.
  struct Miss {
    Setting setting;
    double episodes = 0;
    double deviations = 0;
  };

  double miss_near(const Setting& setting) const;

  std::vector<Trial> trials_;
  Scales scales_;
  std::vector<Sample> samples_;
  double scatter_ = 0;  ///< The variance of true rates about the model, as a share of an episode's.
  std::vector<Miss> misses_;
};

}  // namespace sunward::fleet
