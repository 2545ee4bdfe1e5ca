#pragma once

#include "sunward/tuning/judge/contest.h"
#include "sunward/tuning/suites/baseline_file.h"
#include "sunward/tuning/suites/problem.h"
#include "sunward/tuning/suites/results.h"

namespace sunward::suites {

/// The rules that the options give a task.
ContestRules rules_for(const Task& task, const Options& options);

/// Puts a time between its bound and its baseline.
class Scorer {
 public:
  explicit Scorer(const Options& options);

  const std::string& machine_name() const { return machine_name_; }
  /// Of the problem's last task, which has passed. It may hold a contest for a new yardstick.
  void score(Problem& problem, const Task& task, WorkloadResult& result);

 private:
  std::optional<Graph> graph_of(Problem& problem, WorkloadResult& result) const;
  Yardstick yardstick_for(Problem& problem, const Task& task, WorkloadResult& result) const;
  Yardstick measure(Problem& problem, const Task& task, WorkloadResult& result) const;
  Yardstick race_the_peers(Problem& problem, const Task& task, WorkloadResult& result) const;

  const Options& options_;
  std::optional<Machine> machine_;
  std::string machine_name_;
  std::optional<BaselineFile> baselines_;
  bool may_probe_again_ = false;
};

}  // namespace sunward::suites
