#include "sunward/tuning/optimize/best_build.h"

#include <algorithm>

#include "sunward/analysis/measure/timing.h"
#include "sunward/error.h"

namespace sunward {
namespace {

constexpr double kClearGain = 0.99;
constexpr double kSecondsPerRace = 0.8;

bool is_alive(const BestBuild::Trials::value_type& entry) {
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

BestBuild::BestBuild(Compiler& compiler, const Verifier& verifier, Build build,
                     std::vector<Tunable> tunables, TuningLog& log, const OptimizeOptions& options,
                     SecondOpinion second_opinion)
    : compiler_(compiler),
      verifier_(verifier),
      best_(std::move(build)),
      tunables_(std::move(tunables)),
      log_(log),
      options_(options),
      second_opinion_(std::move(second_opinion)) {}

double BestBuild::model_seconds() const {
  double total = 0;
  for (const Tunable& tunable : tunables_) total += tunable.seconds;
  return total;
}

std::string BestBuild::name_of_tunable(size_t tunable) const {
  return quote(compiler_.name_of(compiler_.problem(tunables_[tunable].steps[0]).group));
}

bool BestBuild::recall() {
  Trials trials;
  std::map<size_t, Schedule> changes;
  for (size_t i = 0; i < tunables_.size(); ++i) {
    Tunable& tunable = tunables_[i];
    for (const std::string& text : log_.tried(tunable.state)) tunable.tried.insert(text);
    const knowledge::Winner* winner =
        log_.winner(tunable.state.place.machine, tunable.state.kernel);
    if (winner == nullptr || winner->schedule == tunable.schedule) continue;
    if (!is_reachable(compiler_.problem(tunable.steps[0]), winner->schedule)) {
      warnings_.push_back(
          fmt::format("ignored the stored schedule for {}, which is none that it can have",
                      name_of_tunable(i)));
      continue;
    }
    trials[i] = {.after = winner->schedule, .outcome = knowledge::Outcome::kept};
    for (const size_t step : tunable.steps) changes[step] = winner->schedule;
  }
  if (trials.empty()) return true;
  const Build challenger = compiler_.with(best_, changes, options_.should_stop);
  race(challenger, trials, Heat::recall, options_.should_stop);
  adopt(challenger, trials);
  recalled_ = static_cast<int>(std::ranges::count_if(trials, is_alive));
  return recalled_ == std::ssize(trials);
}

void BestBuild::challenge(const Build& challenger, Trials& trials,
                          const std::function<bool()>& stop) {
  for (auto& [tunable, trial] : trials) trial.outcome = knowledge::Outcome::kept;
  race(challenger, trials, Heat::first, stop);
  race(challenger, trials, Heat::second, stop);
  question_suspects(challenger, trials);
  conclude(trials);
  adopt(challenger, trials);
}

void BestBuild::race(const Build& challenger, Trials& trials, Heat heat,
                     const std::function<bool()>& stop) {
  if (std::ranges::none_of(trials, is_alive)) return;
  std::vector<size_t> to_check;
  for (const auto& entry : trials) {
    if (is_alive(entry) && heat != Heat::second)
      to_check.push_back(tunables_[entry.first].steps[0]);
  }
  const int rounds =
      static_cast<int>(std::clamp<double>(kSecondsPerRace / (2 * model_seconds()), 5, 101));
  const auto result =
      verifier_.race(compiler_.assemble(best_), compiler_.assemble(with_kept(challenger, trials)),
                     to_check, rounds, stop);
  if (!result) throw Interrupted("tuning was stopped");
  if (result->incumbent.empty()) {
    note_failures(*result, trials);
    race(challenger, trials, heat, stop);
    return;
  }
  for (Tunable& tunable : tunables_)
    tunable.seconds = median(total_by_round(result->incumbent, tunable.steps));
  for (auto& [tunable, trial] : trials) {
    if (trial.outcome != knowledge::Outcome::kept) continue;
    const std::vector<size_t>& steps = tunables_[tunable].steps;
    const Ratio ratio = paired_ratio(total_by_round(result->challenger, steps),
                                     total_by_round(result->incumbent, steps));
    trial.ratio = ratio.median;  // The second heat's is free of the luck that won the first.
    const bool loses = heat == Heat::recall ? ratio.low > 1 && ratio.median > 1 / kClearGain
                                            : !is_clear_gain(ratio);
    if (loses) trial.outcome = knowledge::Outcome::dropped;
  }
}

void BestBuild::note_failures(const Verifier::Race& race, Trials& trials) {
  const auto is_faulted = [&](const auto& entry) {
    return is_alive(entry) && race.faults.contains(tunables_[entry.first].steps[0]);
  };
  const bool is_traced = std::ranges::any_of(trials, is_faulted);
  const bool is_alone = std::ranges::count_if(trials, is_alive) == 1;
  for (auto& entry : trials) {
    auto& [tunable, trial] = entry;
    if (!is_alive(entry) || (is_traced && !is_faulted(entry))) continue;
    trial.detail = is_traced ? race.faults.at(tunables_[tunable].steps[0])
                             : "the trial kernels " + race.crash.value_or("failed");
    // A crash among several kernels is evidence against none of them.
    trial.outcome =
        is_traced || is_alone ? knowledge::Outcome::failed : knowledge::Outcome::dropped;
    if (options_.progress)
      options_.progress(fmt::format("warning: dropped a trial of {}: {}", name_of_tunable(tunable),
                                    trial.detail));
  }
}

void BestBuild::question_suspects(const Build& challenger, Trials& trials) {
  for (auto& [tunable, trial] : trials) {
    if (trial.outcome != knowledge::Outcome::kept ||
        trial.ratio * tunables_[tunable].seconds >= tunables_[tunable].bound)
      continue;
    const auto objection = second_opinion_(with_kept(challenger, {{tunable, trial}}), best_);
    warnings_.push_back(
        fmt::format("a trial of {} beat its bound, so it was judged again in isolation: {}",
                    name_of_tunable(tunable),
                    objection.value_or("it holds, so the machine's ceilings may be set too low")));
    if (objection)
      std::tie(trial.outcome, trial.detail, trial.ratio) =
          std::tuple(knowledge::Outcome::failed, *objection, 1);
  }
}

void BestBuild::conclude(Trials& trials) {
  knowledge::Experience learned;
  for (auto& [index, trial] : trials) {
    Tunable& tunable = tunables_[index];
    if (tunable.bound > 0) tunable.state.gap = tunable.seconds / tunable.bound;
    trial.state = tunable.state;
    trial.before = tunable.schedule;
    trial.microseconds = knowledge::microseconds_since_1970();
    learned.trials.push_back(trial);
    const bool is_kept = trial.outcome == knowledge::Outcome::kept;
    if (is_kept && trial.action == knowledge::action_between(trial.before, trial.after))
      learned.winners.push_back({tunable.state.place.machine, tunable.state.kernel, trial.after});
    tunable.misses = is_kept ? 0 : tunable.misses + 1;
    kept_ += is_kept ? 1 : 0;
    ++trials_;
  }
  log_.learn(learned);
}

void BestBuild::adopt(const Build& challenger, const Trials& trials) {
  best_ = with_kept(challenger, trials);
  for (const auto& [index, trial] : trials) {
    if (trial.outcome != knowledge::Outcome::kept) continue;
    Tunable& tunable = tunables_[index];
    tunable.schedule = trial.after;
    tunable.seconds *= trial.ratio;
    if (tunable.bound > 0) tunable.state.gap = tunable.seconds / tunable.bound;
  }
}

void BestBuild::forget_winners(const Build& defaults) {
  knowledge::Experience learned;
  for (const Tunable& tunable : tunables_)
    learned.winners.push_back(
        {tunable.state.place.machine, tunable.state.kernel, defaults[tunable.steps[0]].schedule});
  log_.learn(learned);
}

Build BestBuild::with_kept(const Build& challenger, const Trials& trials) const {
  Build build = best_;
  for (const auto& [tunable, trial] : trials) {
    if (trial.outcome != knowledge::Outcome::kept) continue;
    for (const size_t step : tunables_[tunable].steps) build[step] = challenger[step];
  }
  return build;
}

}  // namespace sunward
