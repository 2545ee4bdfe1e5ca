#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sunward/tuning/judge/fault.h"

// What `sunward bench` found. docs/tuning/bench.md describes each field under its JSON key.

namespace sunward::suites {

using Figure = std::optional<double>;
using Words = std::optional<std::string>;

struct WorkloadResult {
  std::string name;
  std::string definition;  ///< JSON, as in a workload.jsonl.
  Status status = Status::passed;
  Words cause;
  Words message;
  std::vector<std::string> labels;
  std::vector<std::string> warnings;
  std::string parameters = "none";

  int64_t checked_calls = 0;
  double max_error = 0;
  double max_relative_error = 0;
  bool has_nan = false;
  bool has_inf = false;
  Words upstream_rule;
  std::optional<bool> upstream_passes;

  std::string timing = "none";
  Figure seconds;
  Figure baseline_seconds;
  Figure speedup;
  Figure speedup_low;
  Figure speedup_high;
  bool conclusive = false;
  int64_t rounds = 0;
  int64_t batch = 0;
  Figure crossing_share;
  Figure device_seconds;

  Figure flops;
  Figure bytes;
  Figure peak_flops_per_second;
  Figure peak_bytes_per_second;
  Figure bound_seconds;
  Figure share_of_bound;
  Figure sol_score;
  Words no_score;
  Words score_baseline;
  Figure score_baseline_seconds;
  Figure score_bound_seconds;

  bool has_label(std::string_view label) const;
};

struct ProblemResult {
  std::string problem;
  std::string name;
  std::string solution;
  std::string baseline;
  std::string machine;
  std::string target;
  int64_t threads = 1;
  std::string cache;
  Words precision;
  bool sandboxed = true;
  std::string timestamp;
  Status status = Status::passed;  ///< The first that is not `passed`.
  Words message;
  std::vector<std::string> warnings;
  std::vector<WorkloadResult> workloads;

  /// The geometric mean over the workloads, if all have that figure.
  Figure mean_of(Figure WorkloadResult::* figure) const;
  /// The arithmetic mean, in which a failure counts 0.
  Figure sol_score() const;
  /// Whether the problem itself is at fault: it is random, degenerate or broken.
  bool is_flagged() const;
};

struct SuiteSummary {
  int64_t problems = 0;
  int64_t flagged = 0;  ///< These count in nothing below.
  int64_t passed = 0;
  int64_t failed = 0;
  std::map<double, double> fast_p;  ///< The share that passed and were over p times as fast.
  Figure speedup;                   ///< Geometric means over those that passed.
  Figure share_of_bound;
  Figure sol_score;  ///< The arithmetic mean, in which a failure counts 0.
};

SuiteSummary summarize(const std::vector<ProblemResult>& results);

/// One line each, without `schema`. Only the first can be read back.
std::string to_json(const ProblemResult& result);
std::string to_json(const std::vector<ProblemResult>& suite);
std::optional<ProblemResult> problem_result_from(std::string_view json);

/// SOL-ExecBench's traces, as JSON Lines.
std::string trace_lines(const ProblemResult& result);

}  // namespace sunward::suites
