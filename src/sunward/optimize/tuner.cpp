#include "sunward/optimize/tuner.h"

#include <algorithm>
#include <numeric>

#include "sunward/measure/timing.h"
#include "sunward/schedule/simt/library_call.h"

namespace sunward {
namespace {

constexpr size_t kKindsPerRound = 10;
/// A kernel that wastes less than this share of the model's time is left alone.
constexpr double kSmallestWaste = 0.002;
/// A gain counts when the whole interval of its ratio lies below 1, and the median below this.
constexpr double kClearGain = 0.99;

}  // namespace

std::vector<double> total_by_round(const StepTimes& times, const std::vector<size_t>& steps) {
  std::vector<double> totals;
  for (const std::vector<double>& round : times) {
    double& total = totals.emplace_back();
    for (const size_t step : steps) total += round[step];
  }
  return totals;
}

Tuner::Tuner(Compiler& compiler, const Judge& judge, Build build,
             const std::vector<double>& seconds, const std::vector<double>& bounds,
             const OptimizeOptions& options)
    : compiler_(compiler),
      judge_(judge),
      options_(options),
      best_(std::move(build)),
      start_(now()) {
  for (const std::vector<size_t>& steps : steps_by_code(best_)) {
    if (best_[steps[0]].edit) continue;
    Kind& kind = kinds_.emplace_back(Kind{steps, 0, 0, {best_[steps[0]].schedule.text()}});
    for (const size_t step : steps) {
      kind.seconds += seconds[step];
      kind.bound += bounds[step];
    }
  }
}

void Tuner::run() {
  try {
    while (!should_stop()) {
      const Proposals proposals = propose();
      if (proposals.empty()) return;
      try {
        play_round(proposals);
      } catch (const LibraryBuildError& error) {
        say(fmt::format("warning: dropped a round of trial kernels, since {}", error.what()));
      }
      say(fmt::format("tuning: {:.0f} of {:.0f} s, {} trials, {} kept", now() - start_,
                      options_.budget, trials_, kept_));
    }
  } catch (const Interrupted&) {
    return;  // The unfinished round changes nothing.
  }
}

bool Tuner::should_stop() const {
  return now() - start_ >= options_.budget || (options_.should_stop && options_.should_stop());
}

void Tuner::say(const std::string& line) const {
  if (options_.progress) options_.progress(line);
}

Tuner::Proposals Tuner::propose() {
  double total = 0;
  for (const Kind& kind : kinds_) total += kind.seconds;
  const auto waste = [&](size_t i) { return kinds_[i].seconds - kinds_[i].bound; };
  std::vector<size_t> order(kinds_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{},
                           [&](size_t i) { return waste(i) / (4 + kinds_[i].misses); });
  Proposals proposals;
  for (const size_t i : order) {
    if (proposals.size() == kKindsPerRound || waste(i) < kSmallestWaste * total) continue;
    if (auto schedule = next_schedule(kinds_[i])) proposals[i] = std::move(*schedule);
  }
  return proposals;
}

std::optional<Schedule> Tuner::next_schedule(Kind& kind) {
  const BuiltKernel& current = best_[kind.steps[0]];
  const Problem problem = compiler_.problem(kind.steps[0]);
  for (const Schedule& schedule : neighbours(problem, current.schedule)) {
    if (!kind.tried.insert(schedule.text()).second) continue;
    // Different knobs can come to the same kernel.
    const std::string text = simt::text_of(build_kernel(problem, schedule));
    if (text != current.code->tile_text && kind.tried.insert(text).second) return schedule;
  }
  return std::nullopt;
}

void Tuner::play_round(Proposals proposals) {
  std::map<size_t, Schedule> changes;
  for (const auto& [kind, schedule] : proposals) {
    for (const size_t step : kinds_[kind].steps) changes[step] = schedule;
    ++kinds_[kind].misses;
  }
  const Build challenger = compiler_.with(best_, changes, [&] { return should_stop(); });
  const auto raced = static_cast<int>(proposals.size());
  keep_winners(proposals, challenger, /*check=*/true);
  trials_ += raced;
  if (proposals.empty()) return;
  keep_winners(proposals, merged(challenger, proposals), /*check=*/false);
  best_ = merged(challenger, proposals);
  for (const auto& [kind, schedule] : proposals) kinds_[kind].misses = 0;
  kept_ += static_cast<int>(proposals.size());
}

Build Tuner::merged(const Build& challenger, const Proposals& proposals) const {
  Build build = best_;
  for (const auto& [kind, schedule] : proposals) {
    for (const size_t step : kinds_[kind].steps) build[step] = challenger[step];
  }
  return build;
}

int Tuner::rounds() const {
  constexpr double kSecondsPerRace = 0.8;
  double total = 0;
  for (const Kind& kind : kinds_) total += kind.seconds;
  return static_cast<int>(std::clamp<double>(kSecondsPerRace / (2 * total), 5, 101));
}

void Tuner::keep_winners(Proposals& proposals, const Build& challenger, bool check) {
  std::vector<size_t> to_check;
  for (const auto& [kind, schedule] : proposals) {
    if (check) to_check.push_back(kinds_[kind].steps[0]);
  }
  const Program program = compiler_.assemble(challenger);
  const auto race = judge_.race(compiler_.assemble(best_), program, to_check, rounds(),
                                [&] { return should_stop(); });
  if (!race) throw Interrupted("tuning was stopped");
  if (race->crash) say("warning: a round of trial kernels " + *race->crash + "; all were dropped");
  for (const auto& [step, fault] : race->faults) {
    say(fmt::format("warning: dropped the schedule {} for {}: {}", challenger[step].schedule.text(),
                    quote(program.steps[step].name), fault));
  }
  if (race->incumbent.empty()) {
    proposals.clear();
    return;
  }
  for (Kind& kind : kinds_) kind.seconds = median(total_by_round(race->incumbent, kind.steps));
  std::erase_if(proposals, [&](const auto& proposal) {
    const std::vector<size_t>& steps = kinds_[proposal.first].steps;
    const Ratio ratio = paired_ratio(total_by_round(race->challenger, steps),
                                     total_by_round(race->incumbent, steps));
    return ratio.median > kClearGain || ratio.high >= 1;
  });
}

}  // namespace sunward
