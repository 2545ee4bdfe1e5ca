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
  int64_t saved_flops(const Build& build, size_t step) const;
  double seconds(const Build& build, const Bound& whole) const;

  Graph counted_;
  Substitution sizes_;
  std::vector<StepMeaning> steps_;
  Machine machine_;
  CacheState cache_;
  BoundModel model_;
  Bound whole_;
  Bound counted_whole_;
};

}  // namespace sunward
