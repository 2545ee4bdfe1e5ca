#pragma once

#include <vector>

#include "sunward/analysis/bound/bound.h"
#include "sunward/analysis/profile/artifact_work.h"
#include "sunward/compiler/compile/compiler.h"
#include "sunward/compiler/compile/workload.h"
#include "sunward/tuning/verify/step_checker.h"

namespace sunward {

/// Bounds for the algorithms that a build uses, which may multiply less than the model as written.
class BuiltBounds {
 public:
  BuiltBounds(const Workload& workload, Substitution sizes, const Plan& plan, Machine machine,
              CacheState cache);

  /// Of the model as written.
  const Bound& direct() const { return whole_; }
  double flops() const { return whole_.work.flops(); }
  KernelBound of_step(const Build& build, size_t step) const;
  double seconds(const Build& build) const { return seconds(build, counted_whole_); }
  /// The same with the arithmetic slowed to `flops`, as a busy neighbour or a lower clock does.
  double seconds_at_rate(const Build& build, double flops) const;
  /// Each step's demand and habits. The caller names them.
  profile::ArtifactWork work(const Build& build) const;

 private:
  /// Counts the plan's own nodes, instead of those that its steps stand for.
  void recount(const Workload& workload, const Plan& plan);
  /// The graph that is counted has one turn of each loop. These add the others.
  Demand with_later_turns(const BoundModel& model, Demand whole) const;
  Bound over_all_turns(const BoundModel& model) const;
  Demand demand_of(const BoundModel& model, size_t step) const;
  int64_t saved_flops(const Build& build, size_t step) const;
  double seconds(const Build& build, const Bound& whole) const;

  Graph counted_;
  Substitution sizes_;
  std::vector<StepMeaning> steps_;
  std::vector<int64_t> visits_;           ///< By step.
  std::vector<Substitution> step_sizes_;  ///< By the names that its kernel has for them.
  Machine machine_;
  CacheState cache_;
  BoundModel model_;
  Bound whole_;
  Bound counted_whole_;
};

}  // namespace sunward
