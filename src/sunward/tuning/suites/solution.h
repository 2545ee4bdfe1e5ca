#pragma once

#include "sunward/tuning/suites/problem.h"

namespace sunward::suites {

/// Something to be judged, with its files copied into a folder that its worker can see.
struct Solution {
  std::string name;
  Entry entry;  ///< With its sandbox, if there is to be one.
  /// Builds what a task needs. Throws a Fault if it does not fit.
  std::function<std::string(Problem&, const Task&)> recipe;
  bool has_own_weights = false;
  std::vector<std::string> warnings;
};

/// Throws InputError if it is no solution, or not one for the options' target.
Solution read_solution(const Path& path, const Path& folder, const Options& options);
/// What `optimize` makes of each workload.
Solution own_solution(const Path& folder, const Options& options);

/// The target that a solution's kind implies, if any.
std::optional<Target> target_of_solution(const Path& path);

/// A solution.json, with its sources written into `folder`.
Solution read_sol_solution(const Path& path, const Path& folder, const Options& options);

/// A kernel whose parameters are a call's arrays in order, as an artifact in an empty folder.
void build_tile_artifact(const Path& file, const Signature& signature, const Options& options,
                         const Path& folder);

/// For a solution's file, which must be no larger than a person or a model would write.
std::string read_source(const Path& path);

}  // namespace sunward::suites
