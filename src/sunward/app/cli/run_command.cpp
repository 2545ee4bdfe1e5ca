#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <random>

#include "sunward/analysis/measure/timing.h"
#include "sunward/app/api/parse_dims.h"
#include "sunward/app/cli/commands.h"
#include "sunward/app/report/json.h"
#include "sunward/app/report/views.h"
#include "sunward/compiler/compile/example_inputs.h"
#include "sunward/compiler/compile/workload.h"
#include "sunward/core/base/file_ending.h"
#include "sunward/core/base/npy.h"
#include "sunward/core/base/seed.h"
#include "sunward/model.h"

namespace sunward::cli {
namespace {

namespace fs = std::filesystem;

/// No file of an artifact has either of the endings that this allows, so none can be overwritten.
void check_output_file(const Path& file, size_t outputs,
                       const std::map<std::string, Path>& inputs) {
  const auto refusal = [&](const std::string& cause) {
    return InputError("cannot write the outputs to {}: {}", quote(file.string()), cause);
  };
  const std::string ending = ending_of(file);
  if (ending != ".npy" && ending != ".npz") throw refusal("give a name that ends in .npy or .npz");
  if (ending == ".npy" && outputs != 1) {
    throw refusal(fmt::format("the model has {} outputs, and .npy holds one; use .npz", outputs));
  }
  std::error_code missing;
  if (fs::is_directory(file, missing)) throw refusal("it is a folder; give a file's name");
  if (access((file.parent_path() / ".").c_str(), W_OK) != 0) {
    throw refusal(fmt::format("{}; choose another folder", std::strerror(errno)));
  }
  for (const auto& [name, input] : inputs) {
    if (!fs::equivalent(file, input, missing)) continue;
    throw refusal(fmt::format("it holds the input {}; choose another name", quote(name)));
  }
}

void write_outputs(const Path& file, const std::vector<Port>& ports,
                   const std::vector<Array>& outputs) {
  if (ending_of(file) == ".npy") return write_npy(file, outputs[0]);
  std::vector<std::pair<std::string, Array>> named;
  for (size_t i = 0; i < ports.size(); ++i) named.emplace_back(ports[i].name, outputs[i]);
  write_npz(file, named);
}

std::vector<SizeRange> with_typical(std::vector<SizeRange> ranges,
                                    const std::vector<std::string>& flags) {
  for (const auto& [name, range] : parse_dims(flags)) {
    const auto found = std::ranges::find(ranges, name, &SizeRange::name);
    if (found == ranges.end() || range.min != range.max) {
      throw InputError(
          "--dim takes one size for a dimension that the artifact has a range for, and {} is not "
          "that",
          quote(name));
    }
    found->typical = range.min;
  }
  return ranges;
}

std::vector<std::string> names_missing(const std::vector<Port>& ports,
                                       const std::map<std::string, Array>& given) {
  std::vector<std::string> names;
  for (const Port& port : ports) {
    if (!given.contains(port.name)) names.push_back(port.name);
  }
  return names;
}

/// A model that draws random numbers gets the chosen seed, or a fresh one.
std::map<std::string, Array> with_seed(std::map<std::string, Array> given, const Manifest& manifest,
                                       std::optional<int64_t> chosen) {
  if (manifest.inputs.empty() || manifest.inputs.back().name != kSeedName) {
    if (chosen) throw InputError("the model takes no seed; leave --seed out");
    return given;
  }
  std::random_device entropy;
  const int64_t seed = chosen.value_or(std::uniform_int_distribution<int64_t>()(entropy));
  const bool is_new = given.emplace(kSeedName, Array::of_integers(DType::i64, {}, {seed})).second;
  if (chosen && !is_new) throw InputError("the seed was given twice; give it once");
  return given;
}

/// On a device, by its own clock and without the copies.
std::vector<double> time_calls(const Model& model, const std::vector<Array>& inputs) {
  const std::vector<Array> outputs = model.new_outputs(inputs);
  if (model.device().empty()) return time_interleaved({[&] { model.run(inputs, outputs); }})[0];
  double elapsed = 0;
  std::vector<double> samples;
  const TimingLimits limits;
  for (const double start = now();
       std::ssize(samples) < limits.min_rounds ||
       (elapsed < limits.seconds && std::ssize(samples) < limits.max_rounds);
       elapsed = now() - start) {
    samples.push_back(model.run_timed(inputs, outputs));
  }
  return samples;
}

}  // namespace

std::string execute(const RunCommand& command) {
  if (command.threads) check_thread_count(*command.threads);
  const std::map<std::string, Path> files = input_files(command.inputs);
  const Model model(command.artifact, command.threads.value_or(0));
  const Manifest& manifest = model.manifest();
  if (command.output) check_output_file(*command.output, manifest.outputs.size(), files);

  const std::map<std::string, Array> given = with_seed(read_inputs(files), manifest, command.seed);
  const Dims sizes = sizes_of_given(with_typical(manifest.ranges, command.dims),
                                    names_missing(manifest.inputs, {}), given);
  const std::vector<Array> inputs =
      example_inputs(model.inputs_at(sizes), manifest.example_limits, given);
  const std::vector<Array> outputs = model.run(inputs);
  if (command.output) write_outputs(*command.output, manifest.outputs, outputs);
  std::vector<Port> results = manifest.outputs;
  for (size_t i = 0; i < results.size(); ++i) results[i].dims = outputs[i].dims();

  const RunReport report{.artifact = command.artifact,
                         .threads = model.threads(),
                         .inputs = model.inputs_at(sizes),
                         .outputs = results,
                         .made_up_inputs = names_missing(manifest.inputs, given),
                         .output_file = command.output,
                         .samples = time_calls(model, inputs),
                         .device = model.device(),
                         .timing = is_emulator(model.device()) ? "emulated" : "measured"};
  return command.json ? json_text(report) : terminal_text(report);
}

}  // namespace sunward::cli
