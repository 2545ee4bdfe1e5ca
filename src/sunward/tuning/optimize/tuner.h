#pragma once

#include "sunward/tuning/optimize/best_build.h"

namespace sunward {

/// The built-in actor's loop. Each round gives one new schedule each to the kernels where most time
/// can be won.
class Tuner {
 public:
  /// It ends once `is_out_of_time` is true, in the middle of a round if need be.
  Tuner(BestBuild& best_build, TuningLog& log, const OptimizeOptions& options,
        std::function<bool()> is_out_of_time);

  /// Starts from what the store remembers. If that is a finished search of this model, it tries
  /// nothing.
  void run();

 private:
  BestBuild::Trials propose();
  /// Marks it as tried. Different knobs can come to the same kernel.
  bool is_new_code(Tunable& tunable, const Schedule& schedule);
  void play_round(BestBuild::Trials trials);
  knowledge::Winner finished_search() const;
  void say(const std::string& line) const;

  BestBuild& best_build_;
  TuningLog& log_;
  const OptimizeOptions& options_;
  std::function<bool()> is_out_of_time_;
  knowledge::Actor actor_;
};

}  // namespace sunward
