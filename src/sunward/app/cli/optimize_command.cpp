#include "sunward/app/cli/commands.h"
#include "sunward/app/cli/console.h"
#include "sunward/app/cli/stop_signals.h"
#include "sunward/app/report/json.h"
#include "sunward/app/report/views.h"

namespace sunward::cli {

std::string execute(const OptimizeCommand& command) {
  const ModelRequest request = request_from(command.model);
  OptimizeSettings settings = command.settings;
  settings.kernels = named_files("--kernel", ".tile", command.kernels);
  block_stop_signals();
  StagedArtifact staged(command.output);
  const StopSignals signals(staged.path().parent_path(),
                            "stopping with the best verified result, if any");
  const Progress progress;
  const Observer observer{.progress = [&](const std::string& step) { progress.show(step); },
                          .should_stop = [&] { return signals.received(); }};
  OptimizeReport report = optimize_model(request, settings, observer, staged);
  report.artifact = command.output;
  return command.json ? json_text(report) : terminal_text(report);
}

}  // namespace sunward::cli
