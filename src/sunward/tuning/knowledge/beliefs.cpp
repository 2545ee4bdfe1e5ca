#include "sunward/tuning/knowledge/beliefs.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

namespace sunward::knowledge {
namespace {

double likeness(const Place& a, const Place& b) {
  if (a == b) return 1;
  if (a.target == b.target) return 0.3;
  return a.style == b.style ? 0.1 : 0.02;
}

double likeness(const State& a, const State& b) {
  double doublings = 0;
  for (size_t i = 0; i < a.shape.size(); ++i)
    doublings += std::abs(std::log2(a.shape.at(i) / b.shape.at(i)));
  if (a.gap > 0 && b.gap > 0) doublings += 2 * std::abs(std::log2(a.gap / b.gap));
  return likeness(a.place, b.place) * (a.cause == b.cause ? 1 : 0.5) * std::exp2(-0.6 * doublings);
}

}  // namespace

void Beliefs::add(const Trial& trial) {
  const Schedule from = change_between(trial.after, trial.before);
  const Schedule to = change_between(trial.before, trial.after);
  evidence_[{trial.state.family, trial.action}].push_back(
      {trial.state, from, to, trial.outcome, trial.ratio, trial.is_local, false});
  if (trial.outcome == Outcome::failed || trial.action != action_between(trial.before, trial.after))
    return;
  State reached = trial.state;
  reached.gap *= trial.ratio;
  evidence_[{trial.state.family, action_between(trial.after, trial.before)}].push_back(
      {reached, to, from, Outcome::dropped, 1 / trial.ratio, trial.is_local, true});
}

void Beliefs::add(const Experience& experience) {
  for (const Trial& trial : experience.trials) add(trial);
  for (const Note& note : experience.notes) add(note);
}

const std::vector<Beliefs::Evidence>& Beliefs::evidence_of(const std::string& family,
                                                           const std::string& action) const {
  static const std::vector<Evidence> kNone;
  const auto found = evidence_.find({family, action});
  return found == evidence_.end() ? kNone : found->second;
}

Estimate Beliefs::estimate(const State& state, const Schedule& before,
                           const Schedule& after) const {
  constexpr double kNoise = 0.01;
  const Schedule from = change_between(after, before);
  const Schedule to = change_between(before, after);
  Estimate sum;
  double log_ratio = 0;
  for (const Evidence& one : evidence_of(state.family, action_between(before, after))) {
    const double weight = likeness(state, one.state) * (one.is_local ? 1 : 0.5) *
                          (one.is_reversed ? 0.1 : 1) * (one.from == from ? 1 : 0.5) *
                          (one.to == to ? 1 : 0.5);
    sum.weight += weight;
    sum.gain += weight * std::max(1 - kNoise - one.ratio, 0.0);
    log_ratio += weight * std::log(one.ratio);
    sum.trials += one.is_reversed ? 0 : 1;
  }
  if (!(sum.weight > 0)) return {};
  return {sum.weight, std::exp(log_ratio / sum.weight), sum.gain / sum.weight, sum.trials};
}

std::optional<std::string> Beliefs::constraint_on(const State& state,
                                                  const std::string& action) const {
  constexpr size_t kFailuresToForbid = 2;
  constexpr size_t kLossesToForbid = 8;
  std::set<std::string> failed;
  std::set<std::string> lost;
  for (const Evidence& one : evidence_of(state.family, action)) {
    if (one.is_reversed || one.state.place.target != state.place.target) continue;
    if (one.outcome == Outcome::kept) return std::nullopt;  // A measured gain outweighs any advice.
    if (one.outcome == Outcome::failed) failed.insert(one.state.kernel);
    if (one.ratio > 1.02) lost.insert(one.state.kernel);
  }
  if (failed.size() >= kFailuresToForbid)
    return fmt::format("it failed on {} kernels and never gained", failed.size());
  if (lost.size() >= kLossesToForbid)
    return fmt::format("it slowed {} kernels and never gained", lost.size());
  for (const Note& note : notes_for(state)) {
    if (note.avoided == action) return note.text;
  }
  return std::nullopt;
}

std::vector<Note> Beliefs::notes_for(const State& state) const {
  std::vector<Note> notes = standing(notes_);
  std::erase_if(notes, [&](const Note& note) {
    return note.target != state.place.target || note.family != state.family;
  });
  return notes;
}

}  // namespace sunward::knowledge
