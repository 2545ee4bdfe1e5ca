#include "sunward/optimize/plan_choice.h"

#include <numeric>

#include "sunward/measure/timing.h"

namespace sunward {
namespace {

Schedule algorithm(bool is_direct) { return {{{"direct", is_direct ? 1 : 0}}}; }
std::string plan_key(const Kind& kind) { return "plan " + kind.state.kernel; }

std::vector<double> whole_by_round(const StepTimes& times) {
  std::vector<size_t> all(times[0].size());
  std::iota(all.begin(), all.end(), 0);
  return total_by_round(times, all);
}

}  // namespace

PlanChoice::PlanChoice(const Graph& graph, const Setup& setup, const Judge& judge,
                       const Compiler& compiler, Program program, Recollection& recollection,
                       std::function<bool()> stop)
    : graph_(graph),
      setup_(setup),
      judge_(judge),
      compiler_(compiler),
      program_(std::move(program)),
      recollection_(recollection),
      stop_(std::move(stop)) {}

std::set<LayerId> PlanChoice::direct_layers(const std::vector<Kind>& kinds) {
  double model_seconds = 0;
  for (const Kind& kind : kinds) model_seconds += kind.seconds;
  knowledge::Actor actor(recollection_.beliefs());
  std::vector<const Kind*> chosen;
  std::vector<const Kind*> candidates;
  for (const Kind& kind : kinds) {
    if (compiler_.problem(kind.steps[0]).group.family != Family::winograd) continue;
    if (const knowledge::Winner* known =
            recollection_.winner(kind.state.place.machine, plan_key(kind))) {
      if (known->schedule == algorithm(true)) chosen.push_back(&kind);
      continue;
    }
    const knowledge::Subject subject{kind.state, algorithm(false), kind.seconds, kind.bound};
    const std::vector<knowledge::Choice> choices = actor.rank(subject, {{algorithm(true)}});
    if (!choices.empty() && worth_of(subject, choices[0], model_seconds) > 0) {
      candidates.push_back(&kind);
    } else {
      remember(kind, false);
    }
  }
  std::ranges::copy(winners_among(candidates), std::back_inserter(chosen));
  const std::optional<Rivalry> whole = race_with(chosen);
  if (!whole) return {};
  const bool holds =
      paired_ratio(whole_by_round(whole->race.challenger), whole_by_round(whole->race.incumbent))
          .median < 1;
  for (const Kind* kind : chosen) remember(*kind, holds);
  return holds ? layers_of(chosen) : std::set<LayerId>();
}

std::vector<const Kind*> PlanChoice::winners_among(const std::vector<const Kind*>& candidates) {
  const std::optional<Rivalry> rivalry = race_with(candidates);
  if (!rivalry) return {};
  std::vector<const Kind*> winners;
  for (const Kind* kind : candidates) {
    const std::set<LayerId> own = layers_of({kind});
    std::vector<size_t> steps;
    for (size_t step = 0; step < rivalry->layers.size(); ++step) {
      if (std::ranges::any_of(rivalry->layers[step], [&](LayerId id) { return own.contains(id); }))
        steps.push_back(step);
    }
    if (steps.empty()) continue;
    const Ratio ratio = paired_ratio(total_by_round(rivalry->race.challenger, steps),
                                     total_by_round(rivalry->race.incumbent, kind->steps));
    const bool wins = is_clear_gain(ratio);
    recollection_.learn(
        {.trials = {{.state = kind->state,
                     .action = knowledge::action_between(algorithm(false), algorithm(true)),
                     .before = algorithm(false),
                     .after = algorithm(true),
                     .outcome = wins ? knowledge::Outcome::kept : knowledge::Outcome::dropped,
                     .ratio = ratio.median,
                     .microseconds = knowledge::microseconds_since_1970()}}});
    ++trials_;
    remember(*kind, wins);
    if (wins) winners.push_back(kind);
  }
  return winners;
}

std::optional<PlanChoice::Rivalry> PlanChoice::race_with(
    const std::vector<const Kind*>& direct) const {
  constexpr int kRounds = 11;
  if (direct.empty()) return std::nullopt;
  const Plan plan = cpu_plan(graph_, setup_.hardware, Algorithms::fastest, layers_of(direct));
  Compiler compiler(plan, setup_.hardware, *setup_.backend);
  const std::optional<Judge::Race> race =
      judge_.race(program_, compiler.assemble(compiler.initial(stop_)), {}, kRounds, stop_);
  if (!race || race->incumbent.empty()) return std::nullopt;
  Rivalry rivalry{*race};
  for (const Group& group : plan.groups) rivalry.layers.push_back(group.stages[0].node.layers);
  return rivalry;
}

std::set<LayerId> PlanChoice::layers_of(const std::vector<const Kind*>& kinds) const {
  std::set<LayerId> layers;
  for (const Kind* kind : kinds) {
    for (const size_t step : kind->steps) {
      const std::vector<LayerId>& own = compiler_.problem(step).group.stages[0].node.layers;
      layers.insert(own.begin(), own.end());
    }
  }
  return layers;
}

void PlanChoice::remember(const Kind& kind, bool is_direct) {
  recollection_.learn(
      {.winners = {{kind.state.place.machine, plan_key(kind), algorithm(is_direct)}}});
}

}  // namespace sunward
