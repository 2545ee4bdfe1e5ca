#include "sunward/analysis/profile/operator_names.h"
#include "sunward/analysis/profile/readers/events.h"

namespace sunward::profile {

Recording onnx_runtime_recording(const Timeline& timeline) {
  constexpr std::string_view kEnding = "_kernel_time";
  Recording recording{.tool = Tool::onnx_runtime};
  std::vector<const Event*> runs;
  std::vector<std::pair<double, Observation>> nodes;
  double busy_until = -1;
  for (const Event& event : timeline.events) {
    if (event.name == "model_run") runs.push_back(&event);
    // The nodes inside a loop or a branch are in its time already.
    if (event.category != "node" || !event.name.ends_with(kEnding) || event.start < busy_until)
      continue;
    const std::string operation = plain_name(event.operation);
    if (operation == "loop" || operation == "if" || operation == "scan") busy_until = event.end();
    recording.on_gpu |= event.on_gpu;
    nodes.emplace_back(event.start,
                       Observation{.name = event.name.substr(0, event.name.size() - kEnding.size()),
                                   .operation = event.operation,
                                   .seconds = event.seconds(),
                                   .demand = demand_from_shapes(operation, event),
                                   .habits = {.only_copies = is_copy(operation)}});
  }
  take_median_run(nodes, runs, recording);
  return recording;
}

}  // namespace sunward::profile
