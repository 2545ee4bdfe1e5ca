#pragma once

#include <map>
#include <optional>

#include "sunward/tuning/knowledge/experience.h"

namespace sunward::knowledge {

/// What the trials of one action say of one state, each weighed by how like it their own was.
struct Estimate {
  double weight = 0;  ///< A local trial in the very same state weighs 1.
  double ratio = 1;   ///< The new time over the old.
  double gain = 0;    ///< The share of the time that is won, if only improvements are kept.
  int trials = 0;
};

class Beliefs {
 public:
  void add(const Trial& trial);
  void add(const Note& note) { notes_.push_back(note); }
  void add(const Experience& experience);

  Estimate estimate(const State& state, const Schedule& before, const Schedule& after) const;
  /// Why the action is not to be taken on this target and family, if that has been learned.
  std::optional<std::string> constraint_on(const State& state, const std::string& action) const;
  /// The standing ones for this target and family.
  std::vector<Note> notes_for(const State& state) const;

 private:
  struct Evidence {
    State state;
    Schedule from;  ///< Only the knobs that changed.
    Schedule to;
    Outcome outcome;
    double ratio;
    bool is_local;
    bool is_reversed;  ///< Inferred from a trial that went the other way.
  };

  const std::vector<Evidence>& evidence_of(const std::string& family,
                                           const std::string& action) const;

  std::map<std::pair<std::string, std::string>, std::vector<Evidence>>
      evidence_;  ///< By family and action.
  std::vector<Note> notes_;
};

}  // namespace sunward::knowledge
