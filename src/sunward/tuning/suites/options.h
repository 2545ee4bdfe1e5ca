#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sunward/compiler/target/backend.h"
#include "sunward/core/graph/graph.h"
#include "sunward/core/machine/machine.h"
#include "sunward/tuning/judge/worker.h"

namespace sunward::suites {

/// The coarsest arithmetic that a solution may use for fp32.
enum class Precision : uint8_t { own, tf32, fp16, bf16 };

/// A MODEL that is not PyTorch's, with every size fixed, and the real inputs that were given.
struct GraphModel {
  Graph graph;
  std::map<std::string, Array> inputs;
};

struct Options {
  Target target = Target::cpu;
  int threads = 1;
  bool cold = true;
  std::optional<double> seconds;
  Precision precision = Precision::own;
  WorkerLimits limits;
  bool sandbox = true;

  std::vector<std::string> settings;  ///< NAME=VALUE, for a file's constants or a folder's axes.
  bool eval = false;
  std::string workload;  ///< Only the one of this name.
  std::function<GraphModel(const Path&)> load_graph;
  bool has_graph_flags = false;  ///< Whether that was given sizes or inputs.

  std::optional<double> optimize;  ///< Judges Sunward's own result, after this budget.
  Path baseline;                   ///< A solution to race against, instead of the reference.
  Path baseline_file;              ///< By default, this machine's in the data folder.
  bool compile = true;             ///< Whether a new entry there includes torch.compile.
  std::optional<Machine> machine;  ///< For bounds, instead of the target's own.
  std::optional<int> lock_megahertz;

  Path scratch;  ///< An existing folder for temporary files.
  std::function<void(const std::string&)> progress = [](const std::string&) {};
  std::function<bool()> should_stop = [] { return false; };

  /// Where PyTorch runs.
  std::string device() const { return target == Target::cuda ? "cuda" : "cpu"; }
};

/// "" for `own`.
inline std::string_view name_of(Precision precision) {
  return std::array{"", "tf32", "fp16", "bf16"}.at(static_cast<size_t>(precision));
}

}  // namespace sunward::suites
