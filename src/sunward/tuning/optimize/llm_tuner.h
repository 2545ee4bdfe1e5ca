#pragma once

#include "sunward/tuning/chat/client.h"
#include "sunward/tuning/optimize/best_build.h"

namespace sunward {

/// The loop in which a language model is the actor. It writes schedules and `.tile` kernels for the
/// kernels that waste most.
class LlmTuner {
 public:
  LlmTuner(BestBuild& best_build, TuningLog& log, const OptimizeOptions& options,
           std::function<bool()> is_out_of_time);

  /// A model that cannot be reached ends it, with a warning in the report.
  LlmReport run();

 private:
  std::optional<size_t> next_tunable() const;
  knowledge::Trial attempt(size_t tunable);
  /// Throws Error with what the model should mend.
  Build build_from(size_t tunable, const chat::CodeBlock& code, knowledge::Trial& trial);
  void criticise(const std::vector<knowledge::Trial>& trials);

  BestBuild& best_build_;
  TuningLog& log_;
  const OptimizeOptions& options_;
  std::function<bool()> is_out_of_time_;
  chat::Client client_;
  std::map<size_t, std::vector<knowledge::Trial>> history_;  ///< By tunable.
  LlmReport report_;
};

}  // namespace sunward
