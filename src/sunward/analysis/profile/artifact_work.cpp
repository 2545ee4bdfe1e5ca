#include "sunward/analysis/profile/artifact_work.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "sunward/analysis/measure/timing.h"
#include "sunward/analysis/profile/instructions.h"
#include "sunward/compiler/compile/example_inputs.h"
#include "sunward/core/base/isa.h"
#include "sunward/core/tile/parser.h"
#include "sunward/error.h"
#include "sunward/model.h"

namespace sunward::profile {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kWorkVersion = 1;

Path work_file(const Path& artifact) { return artifact / "kernels" / "work.json"; }

Json demand_json(const Demand& demand) {
  const auto& [work, least, traffic] = demand;
  Json json{{"flops", {work.contraction_flops, work.other_flops}},
            {"bytes", {work.bytes_read, work.bytes_written}},
            {"traffic", {traffic.uncached_reads, traffic.other_reads, traffic.writes}},
            {"least", Json::object()}};
  for (const auto& [type, own] : least)
    json["least"][std::string(name_of(type))] = {own.multiply_adds, own.operations,
                                                 own.transcendentals};
  return json;
}

Demand demand_from(const Json& json) {
  const Json& traffic = json.at("traffic");
  Demand demand{{json.at("flops").at(0), json.at("flops").at(1), json.at("bytes").at(0),
                 json.at("bytes").at(1)},
                {},
                {traffic.at(0), traffic.at(1), traffic.at(2)}};
  for (const auto& [type, own] : json.at("least").items())
    demand.least[parse_dtype(type).value()] = {own.at(0), own.at(1), own.at(2)};
  return demand;
}

Json step_json(const Observation& step) {
  return {{"name", step.name},
          {"operations", step.operation},
          {"layers", step.layers},
          {"symbol", step.kernel},
          {"tasks", step[Reading::tasks].value_or(1)},
          {"unused_line_bytes", step[Reading::unused_line_bytes].value_or(0)},
          {"only_copies", step.habits.only_copies},
          {"is_serial", step.habits.is_serial},
          {"gathers", step.habits.gathers},
          {"is_scalar", step.habits.is_scalar},
          {"demand", demand_json(step.demand.value())}};
}

Observation step_from(const Json& json) {
  return {.name = json.at("name"),
          .operation = json.at("operations"),
          .readings = {{Reading::tasks, json.at("tasks")},
                       {Reading::unused_line_bytes, json.at("unused_line_bytes")}},
          .demand = demand_from(json.at("demand")),
          .habits = {json.at("only_copies"), json.at("is_serial"), json.at("gathers"),
                     json.at("is_scalar")},
          .layers = json.at("layers"),
          .kernel = json.at("symbol")};
}

Path kernel_file(const Path& artifact, const Manifest::Launch& launch, std::string_view ending) {
  return (artifact / "kernels" / Path(launch.file).filename()).concat(ending);
}

void count_instructions(const Path& artifact, const Manifest& manifest,
                        std::vector<Observation>& steps) {
  std::map<std::string, double> counts;
  for (size_t i = 0; i < steps.size(); ++i) {
    const auto [count, is_new] = counts.try_emplace(manifest.steps[i].file);
    if (is_new) {
      const Path file = kernel_file(artifact, manifest.steps[i], ".tile");
      const tile::Kernel kernel = tile::parse_kernel(read_file(file), file);
      Substitution sizes;
      if (kernel.sizes.size() > manifest.ranges.size()) continue;  // Its counts are not known.
      for (const tile::SizeParameter& size : kernel.sizes)
        sizes.emplace(size.name, manifest.ranges.at(sizes.size()).typical);
      count->second = estimate_instructions(kernel, find_isa(manifest.isa).lanes(), sizes);
    }
    if (count->second > 0) steps[i].readings[Reading::counted_instructions] = count->second;
  }
}

/// One model's times, by step and then by round.
class StepTimer {
 public:
  StepTimer(const Path& artifact, int threads)
      : model_(artifact, threads), times_(model_.manifest().steps.size()) {}

  const Model& model() const { return model_; }

  /// The first call wakes the threads, and fills the caches.
  void time(const std::vector<Array>& inputs, const std::vector<Array>& outputs) {
    model_.time_steps(inputs, outputs);
    const std::vector<double> seconds = model_.time_steps(inputs, outputs);
    for (size_t step = 0; step < seconds.size(); ++step) times_[step].push_back(seconds[step]);
    totals_.push_back(std::reduce(seconds.begin(), seconds.end()));
  }

  int64_t rounds() const { return std::ssize(totals_); }
  double seconds() const { return median(totals_); }
  double seconds_of(size_t step) const { return median(times_[step]); }
  double fastest_of(size_t step) const { return std::ranges::min(times_[step]); }

 private:
  Model model_;
  std::vector<std::vector<double>> times_;
  std::vector<double> totals_;
};

}  // namespace

void write_artifact_work(const Path& artifact, const ArtifactWork& work) {
  Json json{
      {"version", kWorkVersion}, {"whole", demand_json(work.whole)}, {"steps", Json::array()}};
  for (const Observation& step : work.steps) json["steps"].push_back(step_json(step));
  write_file(work_file(artifact), json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n");
}

ArtifactWork read_artifact_work(const Path& artifact) {
  const Manifest manifest = read_manifest(artifact);
  const char* ending = manifest.target == Target::cuda     ? ".cu"
                       : manifest.target == Target::opencl ? ".cl"
                                                           : ".cpp";
  try {
    const Json json = Json::parse(read_file(work_file(artifact)));
    if (json.at("version") != kWorkVersion) throw InputError("it has a newer format");
    ArtifactWork work{demand_from(json.at("whole"))};
    for (const Manifest::Launch& launch : manifest.steps) {
      Observation& step =
          work.steps.emplace_back(step_from(json.at("steps").at(work.steps.size())));
      step.source = read_file(kernel_file(artifact, launch, ending));
    }
    return work;
  } catch (const std::exception& error) {
    throw InputError("cannot profile {}: {}; optimize the model again", quote(artifact.string()),
                     printable(error.what()));
  }
}

Recording time_artifact(const Path& artifact, std::vector<Observation> steps, int threads,
                        const std::map<std::string, Array>& given) {
  StepTimer all(artifact, threads);
  const Model& model = all.model();
  const Manifest& manifest = model.manifest();
  const std::vector<Array> inputs = example_inputs(model.inputs_at(sizes_for(manifest.ranges, {})),
                                                   manifest.example_limits, given);
  const std::vector<Array> outputs = model.new_outputs(inputs);
  const bool on_device = is_device(manifest.target);
  std::optional<StepTimer> alone;
  if (!on_device && model.threads() > 1) alone.emplace(artifact, 1);
  const TimingLimits limits{.seconds = 2};
  for (const double start = now();
       all.rounds() < limits.min_rounds ||
       (now() < start + limits.seconds && all.rounds() < limits.max_rounds);) {
    all.time(inputs, outputs);
    if (alone) alone->time(inputs, outputs);
  }
  for (size_t step = 0; step < steps.size(); ++step) {
    steps[step].seconds = all.seconds_of(step);
    steps[step].readings[Reading::fastest_seconds] = all.fastest_of(step);
    if (alone) steps[step].readings[Reading::alone_seconds] = alone->fastest_of(step);
  }
  if (manifest.target == Target::cpu) count_instructions(artifact, manifest, steps);
  return {.kernels = std::move(steps),
          .seconds = all.seconds(),
          .runs = all.rounds(),
          .on_gpu = manifest.target == Target::cuda,
          .device = model.device(),
          .dispatch_seconds = on_device ? 3e-6 : 3e-7};
}

}  // namespace sunward::profile
