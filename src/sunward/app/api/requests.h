#pragma once

#include <functional>
#include <optional>
#include <string>

#include "sunward/app/api/load_model.h"
#include "sunward/app/report/reports.h"
#include "sunward/compiler/compile/artifact.h"

// The work behind the commands, which the Python package shares. Nothing here prints, and every
// option is checked before the model is read.

namespace sunward {

struct OptimizeSettings {
  std::string target = "cpu";
  double budget = OptimizeOptions().budget;
  std::optional<int> threads;
  std::string cpu = "native";
  std::optional<std::string> prefix;  ///< By default, after the model's file.
  bool direct = false;
  std::string arch;
  bool tf32 = false;
  std::string runner;
  std::map<std::string, Path> kernels;
  std::string knowledge;
  chat::Settings llm;
  std::string precision;
  /// For a graph of torch.compile, whose caller waits: how many of its last inputs are weights.
  /// The build is then not proved, is timed only if it is tuned, and is not checked at far sizes.
  std::optional<size_t> just_in_time;
};

/// As in OptimizeOptions, but both are required.
struct Observer {
  std::function<void(const std::string&)> progress;
  std::function<bool()> should_stop;
};

/// Fills `staged` with the optimized model and its report, and publishes it.
OptimizeReport optimize_model(const ModelRequest& request, const OptimizeSettings& settings,
                              const Observer& observer, StagedArtifact& staged);

/// `name` is "host", a machine file, or in the catalogue.
/// It may have a count before it, as in 8xh100.
MachineReport find_devices(const std::string& name, std::optional<int> threads);
/// The same for work that takes one device. Refuses several.
MachineReport find_machine(const std::string& name, std::optional<int> threads);

CacheState cache_state(const std::string& name);

/// `threads` once it is checked, or one for each usable core.
int threads_or_default(std::optional<int> threads);

}  // namespace sunward
