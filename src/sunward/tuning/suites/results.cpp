#include "sunward/tuning/suites/results.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace sunward::suites {
namespace {

Figure arithmetic_mean(const std::vector<double>& values) {
  if (values.empty()) return std::nullopt;
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

Figure geometric_mean(std::vector<double> values) {
  if (values.size() < 2) return arithmetic_mean(values);
  for (double& value : values) value = std::log(value);
  return std::exp(arithmetic_mean(values).value());
}

}  // namespace

bool WorkloadResult::has_label(std::string_view label) const {
  return std::ranges::count(labels, label) > 0;
}

Figure ProblemResult::mean_of(Figure WorkloadResult::* figure) const {
  std::vector<double> values;
  for (const WorkloadResult& workload : workloads) {
    if (!(workload.*figure)) return std::nullopt;
    values.push_back(*(workload.*figure));
  }
  return geometric_mean(values);
}

Figure ProblemResult::sol_score() const {
  std::vector<double> scores;
  for (const WorkloadResult& workload : workloads) {
    if (workload.sol_score || workload.status != Status::passed)
      scores.push_back(workload.sol_score.value_or(0));
  }
  return std::ranges::any_of(workloads, [](auto& own) { return bool(own.sol_score); })
             ? arithmetic_mean(scores)
             : std::nullopt;
}

bool ProblemResult::is_flagged() const {
  return status == Status::invalid_reference ||
         std::ranges::any_of(workloads, [](auto& own) { return own.has_label("degenerate"); });
}

SuiteSummary summarize(const std::vector<ProblemResult>& results) {
  SuiteSummary summary{.problems = std::ssize(results)};
  std::vector<double> speedups;
  std::vector<double> shares;
  std::vector<double> scores;
  for (const ProblemResult& result : results) {
    const bool passed = result.status == Status::passed;
    ++(result.is_flagged() ? summary.flagged : passed ? summary.passed : summary.failed);
    if (result.is_flagged()) continue;
    scores.push_back(result.sol_score().value_or(0));
    // A time that cannot be true earns nothing.
    if (std::ranges::any_of(result.workloads,
                            [](auto& own) { return own.has_label("impossible"); }))
      continue;
    if (const Figure speedup = result.mean_of(&WorkloadResult::speedup))
      speedups.push_back(*speedup);
    if (const Figure share = result.mean_of(&WorkloadResult::share_of_bound))
      shares.push_back(*share);
  }
  for (const double p : {0.0, 1.0, 1.5, 2.0, 4.0}) {
    const auto faster =
        std::ranges::count_if(speedups, [&](double speedup) { return speedup > p; });
    summary.fast_p[p] = static_cast<double>(p == 0 ? summary.passed : faster) /
                        std::max(static_cast<double>(scores.size()), 1.0);
  }
  summary.speedup = geometric_mean(speedups);
  summary.share_of_bound = geometric_mean(shares);
  summary.sol_score = arithmetic_mean(scores);
  return summary;
}

}  // namespace sunward::suites
