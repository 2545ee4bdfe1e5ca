#pragma once

#include "sunward/tuning/knowledge/beliefs.h"
#include "sunward/tuning/knowledge/store.h"

namespace sunward {

/// What one optimization knows, and its way of saving what it learns.
class TuningLog {
 public:
  /// `store` is as in OptimizeOptions. A store that was named must open; the user's own may fail,
  /// with a warning.
  explicit TuningLog(const std::string& store);

  const knowledge::Beliefs& beliefs() const { return beliefs_; }
  const knowledge::Winner* winner(const std::string& machine, const std::string& kernel) const;
  /// The schedules that this kernel has had a trial of here, as text.
  std::vector<std::string> tried(const knowledge::State& state) const;

  /// Saves at once. What cannot be saved is held, and tried again with the next.
  void learn(const knowledge::Experience& experience);
  /// Puts what is still held into a temporary file. Gives the warnings so far.
  std::vector<std::string> finish();

 private:
  void believe(const knowledge::Experience& experience);

  using KernelKey = std::pair<std::string, std::string>;  ///< The machine and the kernel.

  std::optional<knowledge::Store> store_;
  knowledge::Beliefs beliefs_;
  std::map<KernelKey, knowledge::Winner> winners_;
  std::map<KernelKey, std::vector<std::string>> tried_;
  std::vector<knowledge::Experience> unsaved_;
  std::string save_error_;
  std::vector<std::string> warnings_;
};

}  // namespace sunward
