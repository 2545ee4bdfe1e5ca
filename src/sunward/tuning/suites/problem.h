#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>

#include "sunward/tuning/judge/comparison.h"
#include "sunward/tuning/judge/contestant.h"
#include "sunward/tuning/suites/options.h"

namespace sunward::suites {

using Json = nlohmann::ordered_json;

/// One workload, ready to be judged.
struct Task {
  std::shared_ptr<Reference> reference;
  /// Axes and scalar inputs, as C literals.
  std::map<std::string, std::string> constants;
  std::optional<UpstreamRule> upstream;
  bool has_fresh_parameters = false;
  std::vector<std::string> warnings;
  /// JSON: what the Python package's worker needs to know of the problem.
  std::string for_python;
};

struct WorkloadName {
  std::string name;
  std::string json;  ///< As in a workload.jsonl.
};

class Problem {
 public:
  Problem() = default;
  Problem(const Problem&) = delete;
  Problem& operator=(const Problem&) = delete;
  virtual ~Problem() = default;

  /// Ends the last task. Throws a Fault if the workload cannot be used.
  virtual Task select(size_t workload, bool own_parameters) = 0;
  /// Of the last task. Throws InputError if Sunward cannot take the reference.
  virtual GraphModel graph(bool with_weights) = 0;

  /// The reference as a contestant.
  virtual Entry baseline_entry() const = 0;
  virtual std::string baseline_recipe(const Task& task, bool compiled) = 0;

  std::string name;
  std::string kind;           ///< "KernelBench", "SOL-ExecBench", "model" or "graph".
  std::string baseline_name;  ///< Such as "PyTorch eager".
  std::string identity;       ///< A fingerprint of its source.
  std::vector<WorkloadName> workloads;
};

class UnusableProblem : public InputError {
 public:
  using InputError::InputError;
};

/// Whether it is read without Python.
bool is_graph_file(const Path& path);

/// Opens problems one after another, with one Python process for all.
class ProblemReader {
 public:
  ProblemReader(const Options& options, bool many) : options_(options), many_(many) {}

  /// What a Python solution may import goes in `folder`. Throws UnusableProblem.
  std::unique_ptr<Problem> open(const Path& path, const Path& folder);

 private:
  /// Gives none for a model that turns out to be JAX's.
  std::unique_ptr<Problem> open_in_python(const Path& path, const Path& folder);

  const Options& options_;
  bool many_;
  std::optional<Worker> oracle_;
};

std::unique_ptr<Problem> open_graph_problem(const Path& path, const Options& options);

/// Builds a graph for the options' target, in an empty folder. Throws InputError if it cannot be.
void build_artifact(const GraphModel& model, const Options& options, double budget,
                    const Path& folder);

}  // namespace sunward::suites
