#pragma once

#include "sunward/analysis/measure/timing.h"
#include "sunward/tuning/optimize/optimize.h"
#include "sunward/tuning/optimize/tunables.h"
#include "sunward/tuning/optimize/tuning_log.h"
#include "sunward/tuning/verify/verifier.h"

namespace sunward {

/// The best build so far, and the only way to change it: a challenger that is right and faster.
class BestBuild {
 public:
  /// Gives the isolated judge's objection to a build, compared with a known one.
  using SecondOpinion = std::function<std::optional<std::string>(const Build&, const Build&)>;
  /// By tunable. The actor fills in the action, `after` and the prediction.
  using Trials = std::map<size_t, knowledge::Trial>;

  BestBuild(Compiler& compiler, const Verifier& verifier, Build build,
            std::vector<Tunable> tunables, TuningLog& log, const OptimizeOptions& options,
            SecondOpinion second_opinion);

  /// Adopts the store's winners, except those that are wrong or clearly slower. Gives whether all
  /// were adopted.
  bool recall();
  /// Races the whole model with the challenger's kernels against the model without, and the winners
  /// again. Adopts those, and remembers every outcome. Throws Interrupted, with nothing changed,
  /// once `stop` is true.
  void challenge(const Build& challenger, Trials& trials, const std::function<bool()>& stop);
  /// Remembers trials that are over.
  void conclude(Trials& trials);
  /// For when the tuned model was turned down as a whole.
  void forget_winners(const Build& defaults);

  Compiler& compiler() const { return compiler_; }
  const Build& best() const { return best_; }
  std::vector<Tunable>& tunables() { return tunables_; }
  double model_seconds() const;
  int trials() const { return trials_; }
  int kept() const { return kept_; }
  int recalled() const { return recalled_; }
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  enum class Heat : uint8_t { first, second, recall };

  /// Runs the trials that are still `kept`, and marks those that lose.
  void race(const Build& challenger, Trials& trials, Heat heat, const std::function<bool()>& stop);
  void note_failures(const Verifier::Race& race, Trials& trials);
  void question_suspects(const Build& challenger, Trials& trials);
  void adopt(const Build& challenger, const Trials& trials);
  Build with_kept(const Build& challenger, const Trials& trials) const;
  std::string name_of_tunable(size_t tunable) const;

  Compiler& compiler_;
  const Verifier& verifier_;
  Build best_;
  std::vector<Tunable> tunables_;
  TuningLog& log_;
  const OptimizeOptions& options_;
  SecondOpinion second_opinion_;
  int trials_ = 0;
  int kept_ = 0;
  int recalled_ = 0;
  std::vector<std::string> warnings_;
};

/// The whole interval lies below 1, and the median at least 1% below.
bool is_clear_gain(const Ratio& ratio);

/// The seconds that some steps took together in each round.
std::vector<double> total_by_round(const StepTimes& times, const std::vector<size_t>& steps);
std::vector<double> median_by_step(const StepTimes& times);

}  // namespace sunward
