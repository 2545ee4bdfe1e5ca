#include "sunward/tuning/knowledge/actor.h"

#include <algorithm>

namespace sunward::knowledge {
namespace {

/// What a move is taken to promise before any evidence, and how much evidence that counts for.
constexpr double kPriorGain = 0.02;
constexpr double kPriorWeight = 0.03;
/// The most by which chance raises a promise, so that a store does not always walk the same path.
constexpr double kExploration = 0.2;
constexpr double kModelledLoss = 1.1;

constexpr double kNearLimit = 1.05;
constexpr int kPatience = 12;
constexpr double kSmallestWorth = 3e-5;

}  // namespace

std::vector<Choice> Actor::rank(const Subject& subject, const std::vector<Move>& moves) {
  std::vector<Choice> choices;
  for (size_t i = 0; i < moves.size(); ++i) {
    const Schedule& schedule = moves[i].schedule;
    if (subject.tried.contains(schedule.text())) continue;
    if (policy_.uses_constraints &&
        beliefs_.constraint_on(subject.state, action_between(subject.schedule, schedule)))
      continue;
    const bool is_modelled_worse =
        policy_.uses_mapping_model && moves[i].modelled_ratio > kModelledLoss;
    const double prior =
        kPriorGain / (1 + 0.1 * static_cast<double>(i)) * (is_modelled_worse ? 0.1 : 1);
    const Estimate estimate = beliefs_.estimate(subject.state, subject.schedule, schedule);
    const double gain =
        (kPriorWeight * prior + estimate.weight * estimate.gain) / (kPriorWeight + estimate.weight);
    choices.push_back({schedule, estimate,
                       gain * std::uniform_real_distribution(1.0, 1 + kExploration)(random_)});
  }
  std::ranges::stable_sort(choices, std::greater{}, &Choice::promise);
  return choices;
}

double worth_of(const Subject& subject, const Choice& choice, double model_seconds) {
  if (subject.seconds <= kNearLimit * subject.bound || subject.misses >= kPatience) return 0;
  // The promise is for a kernel at half its bound's speed.
  const double worth = 2 * choice.promise * (subject.seconds - subject.bound) / model_seconds;
  return worth < kSmallestWorth ? 0 : worth;
}

}  // namespace sunward::knowledge
