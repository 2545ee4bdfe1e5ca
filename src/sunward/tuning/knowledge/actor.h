#pragma once

#include <random>
#include <set>

#include "sunward/tuning/knowledge/beliefs.h"

namespace sunward::knowledge {

/// A kernel under tuning.
struct Subject {
  State state;
  Schedule schedule;
  double seconds = 0;  ///< Of all its uses in the model.
  double bound = 0;
  std::set<std::string> tried;
  int misses = 0;  ///< Trials since the last gain.
};

struct Move {
  Schedule schedule;
  double modelled_ratio = 1;  ///< By the mapping model, where that applies.
};

struct Choice {
  Schedule schedule;
  Estimate estimate;
  double promise = 0;  ///< The share of the kernel's time that the trial is expected to win.
};

/// The parts of the actor's judgement. bench/learning turns them off to measure what each gives.
struct Policy {
  bool uses_constraints = true;
  bool uses_mapping_model = true;
  uint32_t seed = 1;
};

/// Chooses what to try, without a language model.
class Actor {
 public:
  explicit Actor(const Beliefs& beliefs, const Policy& policy = {})
      : beliefs_(beliefs), policy_(policy), random_(policy.seed) {}

  /// The untried moves, the most promising first. Their given order counts where evidence is thin.
  std::vector<Choice> rank(const Subject& subject, const std::vector<Move>& moves);

 private:
  const Beliefs& beliefs_;
  Policy policy_;
  std::mt19937 random_;
};

/// The share of the model's time that a trial is expected to win, or 0 if that is not worth a
/// trial.
double worth_of(const Subject& subject, const Choice& choice, double model_seconds);

}  // namespace sunward::knowledge
