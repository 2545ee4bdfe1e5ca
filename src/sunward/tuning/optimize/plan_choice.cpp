#include "sunward/tuning/optimize/plan_choice.h"

#include <numeric>

#include "sunward/analysis/measure/timing.h"

namespace sunward {
namespace {

Schedule algorithm(bool is_direct) { return {{{"direct", is_direct ? 1 : 0}}}; }
std::string plan_key(const Tunable& tunable) { return "plan " + tunable.state.kernel; }

std::vector<double> whole_by_round(const StepTimes& times) {
  std::vector<size_t> all(times[0].size());
  std::iota(all.begin(), all.end(), 0);
  return total_by_round(times, all);
}

}  // namespace

PlanChoice::PlanChoice(const Graph& graph, const Setup& setup, const Verifier& verifier,
                       const Compiler& compiler, Program program, TuningLog& log,
                       std::function<bool()> stop)
    : graph_(graph),
      setup_(setup),
      verifier_(verifier),
      compiler_(compiler),
      program_(std::move(program)),
      log_(log),
      stop_(std::move(stop)) {}

std::set<LayerId> PlanChoice::direct_layers(const std::vector<Tunable>& tunables) {
  double model_seconds = 0;
  for (const Tunable& tunable : tunables) model_seconds += tunable.seconds;
  knowledge::Actor actor(log_.beliefs());
  std::vector<const Tunable*> chosen;
  std::vector<const Tunable*> candidates;
  for (const Tunable& tunable : tunables) {
    if (compiler_.problem(tunable.steps[0]).group.family != Family::winograd) continue;
    if (const knowledge::Winner* known =
            log_.winner(tunable.state.place.machine, plan_key(tunable))) {
      if (known->schedule == algorithm(true)) chosen.push_back(&tunable);
      continue;
    }
    const knowledge::Subject subject{tunable.state, algorithm(false), tunable.seconds,
                                     tunable.bound};
    const std::vector<knowledge::Choice> choices = actor.rank(subject, {{algorithm(true)}});
    if (!choices.empty() && worth_of(subject, choices[0], model_seconds) > 0) {
      candidates.push_back(&tunable);
    } else {
      remember(tunable, false);
    }
  }
  std::ranges::copy(winners_among(candidates), std::back_inserter(chosen));
  const std::optional<Rivalry> whole = race_with(chosen);
  if (!whole) return {};
  const bool holds =
      paired_ratio(whole_by_round(whole->race.challenger), whole_by_round(whole->race.incumbent))
          .median < 1;
  for (const Tunable* tunable : chosen) remember(*tunable, holds);
  return holds ? layers_of(chosen) : std::set<LayerId>();
}

std::vector<const Tunable*> PlanChoice::winners_among(
    const std::vector<const Tunable*>& candidates) {
  const std::optional<Rivalry> rivalry = race_with(candidates);
  if (!rivalry) return {};
  std::vector<const Tunable*> winners;
  for (const Tunable* tunable : candidates) {
    const std::set<LayerId> own = layers_of({tunable});
    std::vector<size_t> steps;
    for (size_t step = 0; step < rivalry->layers.size(); ++step) {
      if (std::ranges::any_of(rivalry->layers[step], [&](LayerId id) { return own.contains(id); }))
        steps.push_back(step);
    }
    if (steps.empty()) continue;
    const Ratio ratio = paired_ratio(total_by_round(rivalry->race.challenger, steps),
                                     total_by_round(rivalry->race.incumbent, tunable->steps));
    const bool wins = is_clear_gain(ratio);
    log_.learn(
        {.trials = {{.state = tunable->state,
                     .action = knowledge::action_between(algorithm(false), algorithm(true)),
                     .before = algorithm(false),
                     .after = algorithm(true),
                     .outcome = wins ? knowledge::Outcome::kept : knowledge::Outcome::dropped,
                     .ratio = ratio.median,
                     .microseconds = knowledge::microseconds_since_1970()}}});
    ++trials_;
    remember(*tunable, wins);
    if (wins) winners.push_back(tunable);
  }
  return winners;
}

std::optional<PlanChoice::Rivalry> PlanChoice::race_with(
    const std::vector<const Tunable*>& direct) const {
  constexpr int kRounds = 11;
  if (direct.empty()) return std::nullopt;
  const Plan plan = plan_for(graph_, setup_.hardware, Algorithms::fastest, layers_of(direct));
  Compiler compiler(plan, setup_.hardware, *setup_.backend);
  const std::optional<Verifier::Race> race =
      verifier_.race(program_, compiler.assemble(compiler.initial(stop_)), {}, kRounds, stop_);
  if (!race || race->incumbent.empty()) return std::nullopt;
  Rivalry rivalry{*race};
  for (const Group& group : plan.groups) rivalry.layers.push_back(group.stages[0].node.layers);
  return rivalry;
}

std::set<LayerId> PlanChoice::layers_of(const std::vector<const Tunable*>& tunables) const {
  std::set<LayerId> layers;
  for (const Tunable* tunable : tunables) {
    for (const size_t step : tunable->steps) {
      const std::vector<LayerId>& own = compiler_.problem(step).group.stages[0].node.layers;
      layers.insert(own.begin(), own.end());
    }
  }
  return layers;
}

void PlanChoice::remember(const Tunable& tunable, bool is_direct) {
  log_.learn({.winners = {{tunable.state.place.machine, plan_key(tunable), algorithm(is_direct)}}});
}

}  // namespace sunward
