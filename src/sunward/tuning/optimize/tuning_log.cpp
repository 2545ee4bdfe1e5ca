#include "sunward/tuning/optimize/tuning_log.h"

#include "sunward/core/base/file_ending.h"
#include "sunward/error.h"
#include "sunward/tuning/knowledge/starter.h"

namespace sunward {

TuningLog::TuningLog(const std::string& store) {
  believe({.trials = knowledge::starter_trials()});
  if (lower_case(store) == "none") return;
  try {
    store_.emplace(store.empty() ? knowledge::default_store_file() : Path(store),
                   knowledge::Store::Missing::create);
    believe(store_->read());
  } catch (const std::runtime_error& error) {
    if (!store.empty()) throw;
    store_.reset();
    warnings_.push_back(fmt::format("nothing was recalled or remembered: {}", error.what()));
  }
}

void TuningLog::believe(const knowledge::Experience& experience) {
  beliefs_.add(experience);
  for (const knowledge::Winner& winner : experience.winners)
    winners_[{winner.machine, winner.kernel}] = winner;
  for (const knowledge::Trial& trial : experience.trials) {
    if (trial.is_local)
      tried_[{trial.state.place.machine, trial.state.kernel}].push_back(trial.after.text());
  }
}

const knowledge::Winner* TuningLog::winner(const std::string& machine,
                                           const std::string& kernel) const {
  const auto found = winners_.find({machine, kernel});
  return found == winners_.end() ? nullptr : &found->second;
}

std::vector<std::string> TuningLog::tried(const knowledge::State& state) const {
  const auto found = tried_.find({state.place.machine, state.kernel});
  return found == tried_.end() ? std::vector<std::string>() : found->second;
}

void TuningLog::learn(const knowledge::Experience& experience) {
  believe(experience);
  if (!store_) return;
  unsaved_.push_back(experience);
  try {
    for (; !unsaved_.empty(); unsaved_.erase(unsaved_.begin())) store_->add(unsaved_.front());
  } catch (const Error& error) {
    save_error_ = error.what();
  }
}

std::vector<std::string> TuningLog::finish() {
  if (!unsaved_.empty()) learn({});
  if (unsaved_.empty()) return warnings_;
  try {
    const Path spare = std::filesystem::temp_directory_path() /
                       fmt::format("sunward-{}.sqlite", knowledge::microseconds_since_1970());
    knowledge::Store rescue(spare, knowledge::Store::Missing::create);
    for (const knowledge::Experience& experience : unsaved_) rescue.add(experience);
    warnings_.push_back(
        fmt::format("{}; the latest trials are in {}, for `sunward knowledge import`", save_error_,
                    quote(spare.string())));
  } catch (const std::runtime_error& error) {
    warnings_.push_back(
        fmt::format("the latest trials were not saved: {}; {}", save_error_, error.what()));
  }
  unsaved_.clear();
  return warnings_;
}

}  // namespace sunward
