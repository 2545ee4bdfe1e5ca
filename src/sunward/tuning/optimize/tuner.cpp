#include "sunward/tuning/optimize/tuner.h"

#include <cmath>

#include "sunward/analysis/measure/timing.h"
#include "sunward/compiler/schedule/simt/library_call.h"
#include "sunward/core/base/hash.h"
#include "sunward/error.h"

namespace sunward {
namespace {

constexpr size_t kKindsPerRound = 10;

}  // namespace

Tuner::Tuner(BestBuild& best_build, TuningLog& log, const OptimizeOptions& options,
             std::function<bool()> is_out_of_time)
    : best_build_(best_build),
      log_(log),
      options_(options),
      is_out_of_time_(std::move(is_out_of_time)),
      actor_(log.beliefs()) {}

void Tuner::run() {
  if (best_build_.tunables().empty()) return;
  const double start = now();
  const knowledge::Winner finished = finished_search();
  const knowledge::Winner* earlier = log_.winner(finished.machine, finished.kernel);
  try {
    if (best_build_.recall() && earlier != nullptr && earlier->is_final) return;
    while (!is_out_of_time_()) {
      const BestBuild::Trials trials = propose();
      if (trials.empty()) {
        log_.learn({.winners = {finished}});
        return;
      }
      play_round(trials);
      say(fmt::format("tuning: {:.0f} of {:.0f} s, {} trials, {} kept", now() - start,
                      options_.budget, best_build_.trials(), best_build_.kept()));
    }
  } catch (const Interrupted&) {
    return;  // The unfinished round changes nothing.
  }
}

/// What is worth trying on a kernel depends on its share of the model, so only a model can be
/// finished.
knowledge::Winner Tuner::finished_search() const {
  std::string kernels;
  for (const Tunable& tunable : best_build_.tunables())
    kernels += fmt::format("{} x {}\n", tunable.state.kernel, tunable.steps.size());
  return {best_build_.tunables()[0].state.place.machine,
          "model " + fingerprint(kernels).substr(0, 20),
          {},
          true};
}

void Tuner::say(const std::string& line) const {
  if (options_.progress) options_.progress(line);
}

BestBuild::Trials Tuner::propose() {
  std::vector<Tunable>& tunables = best_build_.tunables();
  const double model_seconds = best_build_.model_seconds();
  std::multimap<double, std::pair<size_t, knowledge::Choice>, std::greater<>> by_worth;
  for (size_t i = 0; i < tunables.size(); ++i) {
    const Problem problem = best_build_.compiler().problem(tunables[i].steps[0]);
    for (const knowledge::Choice& choice :
         actor_.rank(tunables[i], moves_from(problem, tunables[i].schedule))) {
      const double worth = worth_of(tunables[i], choice, model_seconds);
      // The vendor's library needs no compiling, and on an H100 it mostly wins.
      const bool goes_first = choice.schedule.knobs.contains("library");
      if (worth > 0) by_worth.emplace(goes_first ? HUGE_VAL : worth, std::pair(i, choice));
    }
  }
  BestBuild::Trials trials;
  for (const auto& [worth, proposal] : by_worth) {
    const auto& [i, choice] = proposal;
    if (trials.size() == kKindsPerRound || trials.contains(i) ||
        !is_new_code(tunables[i], choice.schedule))
      continue;
    trials[i] = {.action = knowledge::action_between(tunables[i].schedule, choice.schedule),
                 .after = choice.schedule,
                 .predicted = choice.estimate.ratio};
  }
  return trials;
}

bool Tuner::is_new_code(Tunable& tunable, const Schedule& schedule) {
  tunable.tried.insert(schedule.text());
  const Problem problem = best_build_.compiler().problem(tunable.steps[0]);
  ScheduledKernel scheduled = build_kernel(problem, schedule);
  scheduled.kernel = with_own_count_names(std::move(scheduled.kernel), problem.plan.graph);
  const std::string text = simt::text_of(scheduled);
  return text != best_build_.best()[tunable.steps[0]].code->tile_text &&
         tunable.tried.insert(text).second;
}

void Tuner::play_round(BestBuild::Trials trials) {
  std::map<size_t, Schedule> changes;
  for (const auto& [tunable, trial] : trials) {
    for (const size_t step : best_build_.tunables()[tunable].steps) changes[step] = trial.after;
  }
  try {
    best_build_.challenge(best_build_.compiler().with(best_build_.best(), changes, is_out_of_time_),
                          trials, is_out_of_time_);
  } catch (const LibraryBuildError& error) {
    say(fmt::format("warning: dropped a round of trial kernels, since {}", error.what()));
  }
}

}  // namespace sunward
