#pragma once

#include "sunward/tuning/suites/options.h"
#include "sunward/tuning/suites/results.h"

namespace sunward::suites {

struct SuiteJob {
  Path problem;
  Path solution;  ///< Empty if there is none.
};

/// Whether it is a folder of problems, and not one problem.
bool is_suite(const Path& path);

/// Each problem under `folder`, in the order of their names, with the solution that has the same
/// place and stem under `solutions`. Throws InputError if there is no problem, or two solutions.
std::vector<SuiteJob> find_jobs(const Path& folder, const Path& solutions);

struct SuitePlan {
  std::vector<SuiteJob> jobs;
  /// The options as they would be typed. They tell one run from another, and go to a cluster.
  std::vector<std::string> flags;
  std::string ray_address;
};

/// Each result is kept in the cache until all are in, so the same plan resumes after an
/// interruption. A problem or solution that has changed meanwhile is judged again.
std::vector<ProblemResult> run_suite(const SuitePlan& plan, const Options& options);

using ReportJob = std::function<void(size_t job, const ProblemResult&)>;
/// Throws Error if the cluster cannot be used.
void run_on_cluster(const SuitePlan& plan, const std::vector<size_t>& jobs, const Options& options,
                    const ReportJob& report);

}  // namespace sunward::suites
