#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "sunward/judge/judge.h"
#include "sunward/optimize/compiler.h"
#include "sunward/optimize/optimize.h"

namespace sunward {

/// Improves a build in rounds. Each round gives the kernels that waste most one new schedule each,
/// races the whole model with them against the model without, and races the winners again.
class Tuner {
 public:
  /// `seconds` and `bounds` are by step.
  Tuner(Compiler& compiler, const Judge& judge, Build build, const std::vector<double>& seconds,
        const std::vector<double>& bounds, const OptimizeOptions& options);

  /// Ends when the budget is spent, nothing is left to try, or it is told to stop.
  void run();

  const Build& best() const { return best_; }
  int trials() const { return trials_; }
  int kept() const { return kept_; }

 private:
  /// Steps that have the same code, such as one layer of every block. They are tuned as one.
  struct Kind {
    std::vector<size_t> steps;
    double seconds = 0;
    double bound = 0;
    std::set<std::string> tried;
    int misses = 0;  ///< Trials since the last gain.
  };
  using Proposals = std::map<size_t, Schedule>;  ///< By kind.

  Proposals propose();
  std::optional<Schedule> next_schedule(Kind& kind);
  void play_round(Proposals proposals);
  /// Races, and leaves in `proposals` those that were right and clearly faster.
  void keep_winners(Proposals& proposals, const Build& challenger, bool check);
  Build merged(const Build& challenger, const Proposals& proposals) const;
  int rounds() const;
  bool should_stop() const;
  void say(const std::string& line) const;

  Compiler& compiler_;
  const Judge& judge_;
  const OptimizeOptions& options_;
  Build best_;
  std::vector<Kind> kinds_;
  double start_;
  int trials_ = 0;
  int kept_ = 0;
};

/// The seconds that some steps took together in each round.
std::vector<double> total_by_round(const StepTimes& times, const std::vector<size_t>& steps);

}  // namespace sunward
