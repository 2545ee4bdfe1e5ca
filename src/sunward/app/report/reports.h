#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sunward/analysis/bound/deadline.h"
#include "sunward/analysis/bound/fusions.h"
#include "sunward/analysis/bound/placement.h"
#include "sunward/analysis/bound/sharding/expert_traffic.h"
#include "sunward/analysis/profile/comparison.h"
#include "sunward/compiler/compile/program.h"
#include "sunward/compiler/gemm/description.h"
#include "sunward/compiler/prove/check.h"
#include "sunward/core/base/topology.h"
#include "sunward/tuning/optimize/optimize.h"

// What each command found, before it takes the form of text, JSON or HTML.

namespace sunward {

struct OptimizeReport {
  Path model;
  Path artifact;  ///< Empty if it has not been given a place.
  std::string prefix;
  std::string mode;  ///< Of a PyTorch module: "train" or "eval".
  OptimizeResult result;
};

/// One machine, and one value of each thing that is swept.
struct BoundCase {
  std::string machine_name;  ///< As --machine takes it.
  Machine machine;           ///< With all its devices pooled.
  std::vector<std::pair<std::string, std::string>> settings;
  /// The dimensions that have a range, each with the maximum that was taken for it.
  std::map<std::string, int64_t> dims_at_maximum;
  int64_t tokens = 0;  ///< That a language model takes in one call.
  Bound bound;
  std::optional<Deadline> deadline;  ///< With the first machine of each setting.
  std::optional<PlacementBounds> placement;
  int devices = 1;
  int64_t batch = 0;                   ///< Of a language model.
  std::optional<sharding::Plan> plan;  ///< The best split, if there are several devices.
  std::optional<sharding::ExpertTraffic> experts;
  std::string
      arithmetic;  ///< For a benchmark's problem: what its products are counted in, and why.

  std::optional<double> tokens_per_second() const {
    if (tokens == 0 || bound.cache_aware_seconds == 0) return std::nullopt;
    return static_cast<double>(tokens) / bound.cache_aware_seconds;
  }
};

struct BoundReport {
  Path model;
  CacheState cache = CacheState::warm;
  bool backward = false;
  std::string mode;              ///< As in OptimizeReport.
  std::vector<BoundCase> cases;  ///< Only the first has its layers.
  std::vector<Fusion> fusions;   ///< For the first.
  std::vector<std::string> notes;
  std::vector<LeftOut> left_out;  ///< Of the first case.
};

struct ProfileReport {
  profile::Profile profile;
  std::optional<profile::Comparison> comparison;
  std::optional<double> least_percent;

  bool passes() const {
    return 100 * profile.bound_seconds.value_or(0) >= least_percent.value_or(0) * profile.seconds;
  }
};

struct CheckedKernel {
  Path file;
  std::string text;
  prove::CheckResult result;
};

/// A `.gemm` file that keeps to the rules.
struct GemmReport {
  Path file;
  gemm::Description description;
};

struct CheckReport {
  std::vector<CheckedKernel> kernels;  ///< At least one.

  /// The first that is refuted, or else unknown, or else proved.
  const CheckedKernel& worst() const;
};

struct RunReport {
  Path artifact;
  int threads = 1;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<std::string> made_up_inputs;
  std::optional<Path> output_file;
  std::vector<double> samples;  ///< Seconds per call.
  std::string device;           ///< Empty for a CPU.
  std::string timing = "measured";
};

struct MachineReport {
  Machine machine;
  std::optional<Topology> topology;  ///< Only of this computer.
  Path file;                         ///< That holds `machine`.
};

/// A name that --machine takes.
struct MachineEntry {
  std::string name;
  std::string description;
};

}  // namespace sunward
