#include "sunward/app/api/live_recording.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "sunward/analysis/profile/readers/readers.h"
#include "sunward/app/api/trace_file.h"
#include "sunward/compiler/compile/example_inputs.h"
#include "sunward/core/base/npy.h"
#include "sunward/core/base/quantity.h"

namespace sunward {
namespace {

using profile::Reading;

/// Saves each as input0.npy and so on, and gives the flags that name them in that order.
std::vector<std::string> input_flags(const std::map<std::string, Array>& inputs,
                                     const Path& folder) {
  std::vector<std::string> flags;
  for (const auto& [name, array] : inputs) {
    write_npy(folder / fmt::format("input{}.npy", flags.size()), array);
    flags.push_back("--input=" + name);
  }
  return flags;
}

}  // namespace

profile::Recording read_recording(const Path& folder) {
  const auto figure = [&](const char* name) {
    return parse_number(read_file(folder / name)).value();
  };
  profile::Recording recording = profile::read_trace(folder / "trace.json");
  recording.profiled_seconds = std::exchange(recording.seconds, figure("seconds"));
  if (std::filesystem::exists(folder / "dispatch_seconds"))
    recording.dispatch_seconds = figure("dispatch_seconds");
  for (const auto& [name, reading] :
       {std::pair{"retained", Reading::retained_seconds}, {"alone", Reading::alone_seconds}}) {
    if (const Path file = (folder / name).concat(".json"); std::filesystem::exists(file))
      add_experiment(reading, profile::read_trace(file, name), recording);
  }
  return recording;
}

LiveRun record_pytorch(const ModelRequest& request, const std::string& runtime, int threads) {
  const TemporaryFolder folder;
  std::vector<std::string> arguments = input_flags(request.named_inputs, folder.path());
  arguments.insert(arguments.end(), {"--record=" + runtime, fmt::format("--threads={}", threads)});
  std::ranges::copy(tracer_arguments(request, true), std::back_inserter(arguments));
  run_python_module("sunward._trace", folder.path(), arguments, "run the model");
  ModelRequest traced = request;
  traced.traced = read_operator_list(folder.path());
  LiveRun run{load_model(traced, Purpose::bound)};
  if (std::filesystem::exists(folder.path() / "trace.json"))
    run.recording = read_recording(folder.path());
  return run;
}

LiveRun record_onnx_runtime(const ModelRequest& request, int threads) {
  LiveRun run{load_model(request, Purpose::bound)};
  const Graph& graph = run.model.graph;
  const std::vector<Port> ports = ports_of(graph, graph.inputs);
  std::map<std::string, Array> inputs;
  for (const Array& array : example_inputs(ports, example_limits(graph), run.model.inputs))
    inputs.emplace(ports[inputs.size()].name, array);
  inputs.erase(std::string(kStandInSource));
  const TemporaryFolder folder;
  std::vector<std::string> arguments = input_flags(inputs, folder.path());
  arguments.insert(arguments.end(), {fmt::format("--threads={}", threads), "--", request.file});
  run_python_module("sunward._record.onnx_runtime", folder.path(), arguments, "run the model");
  run.recording = read_recording(folder.path());
  return run;
}

}  // namespace sunward
