#pragma once

#include "sunward/tuning/suites/gpu_clocks.h"
#include "sunward/tuning/suites/scorer.h"

namespace sunward::suites {

/// Judges solutions one after another.
class Bench {
 public:
  /// Throws Error if a sandbox is wanted and cannot start. `many` problems are to follow.
  Bench(const Options& options, bool many);

  /// The solution is ignored if the options ask for Sunward's own. Throws InputError for a problem
  /// or a solution that cannot be read.
  ProblemResult judge(const Path& problem, const Path& solution);

 private:
  class Run;

  const Options& options_;
  ProblemReader reader_;
  Scorer scorer_;
  std::optional<GpuClocks> clocks_;
};

/// The text of a first solution, in the language of this ending.
std::string starter_for(const Path& problem, const std::string& ending, const Options& options);

/// One with no workloads, for what could not be judged at all.
ProblemResult unjudged(const Path& problem, Status status, const std::string& message);

}  // namespace sunward::suites
