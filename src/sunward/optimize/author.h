#pragma once

#include "sunward/llm/client.h"
#include "sunward/optimize/standings.h"

namespace sunward {

/// The loop in which a language model is the actor. It writes schedules and `.tile` kernels for the
/// kernels that waste most.
class Author {
 public:
  Author(Standings& standings, Recollection& recollection, const OptimizeOptions& options,
         std::function<bool()> is_out_of_time);

  /// A model that cannot be reached ends it, with a warning in the report.
  LlmReport run();

 private:
  std::optional<size_t> next_kind() const;
  knowledge::Trial attempt(size_t kind);
  /// Throws Error with what the model should mend.
  Build build_from(size_t kind, const llm::CodeBlock& code, knowledge::Trial& trial);
  void criticise(const std::vector<knowledge::Trial>& trials);

  Standings& standings_;
  Recollection& recollection_;
  const OptimizeOptions& options_;
  std::function<bool()> is_out_of_time_;
  llm::Client client_;
  std::map<size_t, std::vector<knowledge::Trial>> history_;  ///< By kind.
  LlmReport report_;
};

}  // namespace sunward
