#include "sunward/optimize/tuner.h"

#include "sunward/base/error.h"
#include "sunward/base/hash.h"
#include "sunward/measure/timing.h"
#include "sunward/schedule/simt/library_call.h"

namespace sunward {
namespace {

constexpr size_t kKindsPerRound = 10;

}  // namespace

Tuner::Tuner(Standings& standings, Recollection& recollection, const OptimizeOptions& options,
             std::function<bool()> is_out_of_time)
    : standings_(standings),
      recollection_(recollection),
      options_(options),
      is_out_of_time_(std::move(is_out_of_time)),
      actor_(recollection.beliefs()) {}

void Tuner::run() {
  if (standings_.kinds().empty()) return;
  const double start = now();
  const knowledge::Winner finished = finished_search();
  const knowledge::Winner* earlier = recollection_.winner(finished.machine, finished.kernel);
  try {
    if (standings_.recall() && earlier != nullptr && earlier->is_final) return;
    while (!is_out_of_time_()) {
      const Standings::Trials trials = propose();
      if (trials.empty()) {
        recollection_.learn({.winners = {finished}});
        return;
      }
      play_round(trials);
      say(fmt::format("tuning: {:.0f} of {:.0f} s, {} trials, {} kept", now() - start,
                      options_.budget, standings_.trials(), standings_.kept()));
    }
  } catch (const Interrupted&) {
    return;  // The unfinished round changes nothing.
  }
}

/// What is worth trying on a kernel depends on its share of the model, so only a model can be
/// finished.
knowledge::Winner Tuner::finished_search() const {
  std::string kernels;
  for (const Kind& kind : standings_.kinds())
    kernels += fmt::format("{} x {}\n", kind.state.kernel, kind.steps.size());
  return {standings_.kinds()[0].state.place.machine,
          "model " + fingerprint(kernels).substr(0, 20),
          {},
          true};
}

void Tuner::say(const std::string& line) const {
  if (options_.progress) options_.progress(line);
}

Standings::Trials Tuner::propose() {
  std::vector<Kind>& kinds = standings_.kinds();
  const double model_seconds = standings_.model_seconds();
  std::multimap<double, std::pair<size_t, knowledge::Choice>, std::greater<>> by_worth;
  for (size_t i = 0; i < kinds.size(); ++i) {
    const Problem problem = standings_.compiler().problem(kinds[i].steps[0]);
    for (const knowledge::Choice& choice :
         actor_.rank(kinds[i], moves_from(problem, kinds[i].schedule))) {
      const double worth = worth_of(kinds[i], choice, model_seconds);
      if (worth > 0) by_worth.emplace(worth, std::pair(i, choice));
    }
  }
  Standings::Trials trials;
  for (const auto& [worth, proposal] : by_worth) {
    const auto& [i, choice] = proposal;
    if (trials.size() == kKindsPerRound || trials.contains(i) ||
        !is_new_code(kinds[i], choice.schedule))
      continue;
    trials[i] = {.action = knowledge::action_between(kinds[i].schedule, choice.schedule),
                 .after = choice.schedule,
                 .predicted = choice.estimate.ratio};
  }
  return trials;
}

bool Tuner::is_new_code(Kind& kind, const Schedule& schedule) {
  kind.tried.insert(schedule.text());
  const std::string text =
      simt::text_of(build_kernel(standings_.compiler().problem(kind.steps[0]), schedule));
  return text != standings_.best()[kind.steps[0]].code->tile_text && kind.tried.insert(text).second;
}

void Tuner::play_round(Standings::Trials trials) {
  std::map<size_t, Schedule> changes;
  for (const auto& [kind, trial] : trials) {
    for (const size_t step : standings_.kinds()[kind].steps) changes[step] = trial.after;
  }
  try {
    standings_.challenge(standings_.compiler().with(standings_.best(), changes, is_out_of_time_),
                         trials, is_out_of_time_);
  } catch (const LibraryBuildError& error) {
    say(fmt::format("warning: dropped a round of trial kernels, since {}", error.what()));
  }
}

}  // namespace sunward
