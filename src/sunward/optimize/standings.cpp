#include "sunward/optimize/standings.h"

#include <algorithm>

#include "sunward/base/error.h"
#include "sunward/measure/timing.h"

namespace sunward {
namespace {

constexpr double kClearGain = 0.99;
constexpr double kSecondsPerRace = 0.8;

bool is_alive(const Standings::Trials::value_type& entry) {
  return entry.second.outcome == knowledge::Outcome::kept;
}

}  // namespace

bool is_clear_gain(const Ratio& ratio) { return ratio.median <= kClearGain && ratio.high < 1; }

std::vector<double> total_by_round(const StepTimes& times, const std::vector<size_t>& steps) {
  std::vector<double> totals;
  for (const std::vector<double>& round : times) {
    double& total = totals.emplace_back();
    for (const size_t step : steps) total += round[step];
  }
  return totals;
}

std::vector<double> median_by_step(const StepTimes& times) {
  std::vector<double> medians;
  medians.reserve(times[0].size());
  for (size_t step = 0; step < times[0].size(); ++step)
    medians.push_back(median(total_by_round(times, {step})));
  return medians;
}

Standings::Standings(Compiler& compiler, const Judge& judge, Build build, std::vector<Kind> kinds,
                     Recollection& recollection, const OptimizeOptions& options,
                     SecondOpinion second_opinion)
    : compiler_(compiler),
      judge_(judge),
      best_(std::move(build)),
      kinds_(std::move(kinds)),
      recollection_(recollection),
      options_(options),
      second_opinion_(std::move(second_opinion)) {}

double Standings::model_seconds() const {
  double total = 0;
  for (const Kind& kind : kinds_) total += kind.seconds;
  return total;
}

std::string Standings::name_of_kind(size_t kind) const {
  return quote(compiler_.name_of(compiler_.problem(kinds_[kind].steps[0]).group));
}

bool Standings::recall() {
  Trials trials;
  std::map<size_t, Schedule> changes;
  for (size_t i = 0; i < kinds_.size(); ++i) {
    Kind& kind = kinds_[i];
    for (const std::string& text : recollection_.tried(kind.state)) kind.tried.insert(text);
    const knowledge::Winner* winner =
        recollection_.winner(kind.state.place.machine, kind.state.kernel);
    if (winner == nullptr || winner->schedule == kind.schedule) continue;
    if (!is_reachable(compiler_.problem(kind.steps[0]), winner->schedule)) {
      warnings_.push_back(fmt::format(
          "ignored the stored schedule for {}, which is none that it can have", name_of_kind(i)));
      continue;
    }
    trials[i] = {.after = winner->schedule, .outcome = knowledge::Outcome::kept};
    for (const size_t step : kind.steps) changes[step] = winner->schedule;
  }
  if (trials.empty()) return true;
  const Build challenger = compiler_.with(best_, changes, options_.should_stop);
  race(challenger, trials, Heat::recall, options_.should_stop);
  adopt(challenger, trials);
  recalled_ = static_cast<int>(std::ranges::count_if(trials, is_alive));
  return recalled_ == std::ssize(trials);
}

void Standings::challenge(const Build& challenger, Trials& trials,
                          const std::function<bool()>& stop) {
  for (auto& [kind, trial] : trials) trial.outcome = knowledge::Outcome::kept;
  race(challenger, trials, Heat::first, stop);
  race(challenger, trials, Heat::second, stop);
  question_suspects(challenger, trials);
  conclude(trials);
  adopt(challenger, trials);
}

void Standings::race(const Build& challenger, Trials& trials, Heat heat,
                     const std::function<bool()>& stop) {
  if (std::ranges::none_of(trials, is_alive)) return;
  std::vector<size_t> to_check;
  for (const auto& entry : trials) {
    if (is_alive(entry) && heat != Heat::second) to_check.push_back(kinds_[entry.first].steps[0]);
  }
  const int rounds =
      static_cast<int>(std::clamp<double>(kSecondsPerRace / (2 * model_seconds()), 5, 101));
  const auto result =
      judge_.race(compiler_.assemble(best_), compiler_.assemble(with_kept(challenger, trials)),
                  to_check, rounds, stop);
  if (!result) throw Interrupted("tuning was stopped");
  if (result->incumbent.empty()) {
    note_failures(*result, trials);
    race(challenger, trials, heat, stop);
    return;
  }
  for (Kind& kind : kinds_) kind.seconds = median(total_by_round(result->incumbent, kind.steps));
  for (auto& [kind, trial] : trials) {
    if (trial.outcome != knowledge::Outcome::kept) continue;
    const std::vector<size_t>& steps = kinds_[kind].steps;
    const Ratio ratio = paired_ratio(total_by_round(result->challenger, steps),
                                     total_by_round(result->incumbent, steps));
    trial.ratio = ratio.median;  // The second heat's is free of the luck that won the first.
    const bool loses = heat == Heat::recall ? ratio.low > 1 && ratio.median > 1 / kClearGain
                                            : !is_clear_gain(ratio);
    if (loses) trial.outcome = knowledge::Outcome::dropped;
  }
}

void Standings::note_failures(const Judge::Race& race, Trials& trials) {
  const auto is_faulted = [&](const auto& entry) {
    return is_alive(entry) && race.faults.contains(kinds_[entry.first].steps[0]);
  };
  const bool is_traced = std::ranges::any_of(trials, is_faulted);
  const bool is_alone = std::ranges::count_if(trials, is_alive) == 1;
  for (auto& entry : trials) {
    auto& [kind, trial] = entry;
    if (!is_alive(entry) || (is_traced && !is_faulted(entry))) continue;
    trial.detail = is_traced ? race.faults.at(kinds_[kind].steps[0])
                             : "the trial kernels " + race.crash.value_or("failed");
    // A crash among several kernels is evidence against none of them.
    trial.outcome =
        is_traced || is_alone ? knowledge::Outcome::failed : knowledge::Outcome::dropped;
    if (options_.progress)
      options_.progress(
          fmt::format("warning: dropped a trial of {}: {}", name_of_kind(kind), trial.detail));
  }
}

void Standings::question_suspects(const Build& challenger, Trials& trials) {
  for (auto& [kind, trial] : trials) {
    if (trial.outcome != knowledge::Outcome::kept ||
        trial.ratio * kinds_[kind].seconds >= kinds_[kind].bound)
      continue;
    const auto objection = second_opinion_(with_kept(challenger, {{kind, trial}}), best_);
    warnings_.push_back(fmt::format(
        "a trial of {} beat its bound, so it was judged again in isolation: {}", name_of_kind(kind),
        objection.value_or("it holds, so the machine's ceilings may be set too low")));
    if (objection)
      std::tie(trial.outcome, trial.detail, trial.ratio) =
          std::tuple(knowledge::Outcome::failed, *objection, 1);
  }
}

void Standings::conclude(Trials& trials) {
  knowledge::Experience learned;
  for (auto& [index, trial] : trials) {
    Kind& kind = kinds_[index];
    if (kind.bound > 0) kind.state.gap = kind.seconds / kind.bound;
    trial.state = kind.state;
    trial.before = kind.schedule;
    trial.microseconds = knowledge::microseconds_since_1970();
    learned.trials.push_back(trial);
    const bool is_kept = trial.outcome == knowledge::Outcome::kept;
    if (is_kept && trial.action == knowledge::action_between(trial.before, trial.after))
      learned.winners.push_back({kind.state.place.machine, kind.state.kernel, trial.after});
    kind.misses = is_kept ? 0 : kind.misses + 1;
    kept_ += is_kept ? 1 : 0;
    ++trials_;
  }
  recollection_.learn(learned);
}

void Standings::adopt(const Build& challenger, const Trials& trials) {
  best_ = with_kept(challenger, trials);
  for (const auto& [index, trial] : trials) {
    if (trial.outcome != knowledge::Outcome::kept) continue;
    Kind& kind = kinds_[index];
    kind.schedule = trial.after;
    kind.seconds *= trial.ratio;
    if (kind.bound > 0) kind.state.gap = kind.seconds / kind.bound;
  }
}

void Standings::forget_winners(const Build& defaults) {
  knowledge::Experience learned;
  for (const Kind& kind : kinds_)
    learned.winners.push_back(
        {kind.state.place.machine, kind.state.kernel, defaults[kind.steps[0]].schedule});
  recollection_.learn(learned);
}

Build Standings::with_kept(const Build& challenger, const Trials& trials) const {
  Build build = best_;
  for (const auto& [kind, trial] : trials) {
    if (trial.outcome != knowledge::Outcome::kept) continue;
    for (const size_t step : kinds_[kind].steps) build[step] = challenger[step];
  }
  return build;
}

}  // namespace sunward
