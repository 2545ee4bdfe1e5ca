#include "sunward/app/api/profile_request.h"

#include <algorithm>

#include "sunward/analysis/bound/resources.h"
#include "sunward/analysis/measure/host_machine.h"
#include "sunward/analysis/measure/probe.h"
#include "sunward/analysis/measure/timing.h"
#include "sunward/analysis/profile/artifact_work.h"
#include "sunward/analysis/profile/join.h"
#include "sunward/analysis/profile/readers/readers.h"
#include "sunward/app/api/live_recording.h"
#include "sunward/app/api/trace_file.h"
#include "sunward/core/base/file_ending.h"
#include "sunward/model.h"
#include "sunward/tuning/optimize/setup.h"

namespace sunward {
namespace {

using profile::Profile;
using profile::Recording;
using profile::Tool;

std::string runtime_title(const std::string& runtime) {
  static const std::map<std::string, std::string> titles{{"eager", "PyTorch eager"},
                                                         {"compile", "torch.compile"},
                                                         {"onnxruntime", "ONNX Runtime"},
                                                         {"sunward", "Sunward"}};
  if (titles.contains(runtime)) return titles.at(runtime);
  throw InputError("the runtime must be eager, compile, onnxruntime or sunward, not {}",
                   quote(runtime));
}

std::string runtime_for(const ModelRequest& request, const std::string& wanted) {
  const bool is_python = request.traced || is_for_python(request.file);
  const std::string own = is_python                            ? "eager"
                          : ending_of(request.file) == ".onnx" ? "onnxruntime"
                                                               : "sunward";
  if (wanted.empty()) return own;
  const std::string title = runtime_title(wanted);
  if (wanted == own || wanted == "sunward" || (wanted == "compile" && is_python)) return wanted;
  throw InputError("{} does not run {}; use --runtime {}", title, quote(request.file.string()),
                   own);
}

/// Traces of one run: at most one timeline, and any counters.
struct Traces {
  std::optional<Recording> timeline;
  std::optional<Recording> gpu_counters;
  std::optional<Recording> cpu_counters;

  explicit Traces(const std::vector<std::string>& files) {
    for (const std::string& file : files) {
      Recording recording = profile::read_trace(file);
      std::optional<Recording>& slot = recording.tool == Tool::nsight_compute ? gpu_counters
                                       : recording.tool == Tool::perf_stat    ? cpu_counters
                                                                              : timeline;
      if (slot && &slot == &timeline)
        throw InputError("{} is a second timeline; give it to --compare instead", quote(file));
      if (slot) std::ranges::copy(recording.kernels, std::back_inserter(slot->kernels));
      if (!slot) slot = std::move(recording);
    }
  }
};

class Profiler {
 public:
  Profiler(const ModelRequest& request, const ProfileSettings& settings, const Observer& observer)
      : request_(request),
        settings_(settings),
        observer_(observer),
        threads_(threads_or_default(settings.threads)) {
    if (!settings.machine.empty() && settings.machine != "host")
      machine_ = find_machine(settings.machine, {}).machine;
  }

  Profile run() {
    if (!settings_.traces.empty()) return of_traces();
    if (is_artifact(request_.file)) {
      refuse_model_flags();
      return of_artifact(request_.file);
    }
    const std::string runtime = runtime_for(request_, settings_.runtime);
    if (runtime == "sunward") return of_own_build();
    observer_.progress("running it with " + runtime_title(runtime));
    LiveRun live = request_.traced            ? LiveRun{load_model(request_, Purpose::bound),
                                                        read_recording(settings_.recorded)}
                   : runtime == "onnxruntime" ? record_onnx_runtime(request_, threads_)
                                              : record_pytorch(request_, runtime, threads_);
    if (!live.recording)
      throw InputError("JAX has no times for a model's layers; use --runtime sunward");
    choose_machine(*live.recording);
    note_availability(*live.recording);
    notes_.push_back("The layers' times are taken under the profiler, and the whole without it.");
    return finish(*live.recording, join_model(live.model, *live.recording), runtime_title(runtime));
  }

 private:
  void refuse_model_flags() const {
    if (!request_.dims.empty() || !request_.settings.empty() || request_.eval ||
        (!settings_.runtime.empty() && settings_.runtime != "sunward"))
      throw InputError(
          "an artifact is profiled as it was built; leave out --dim, --set, --eval and --runtime");
  }

  void choose_machine(const Recording& recording) {
    if (machine_) return;
    if (!recording.on_gpu) {
      machine_ = host_machine(threads_);
      is_host_ = true;
      if (!settings_.traces.empty())
        notes_.emplace_back("It is taken to have run on this computer; --machine names another.");
      return;
    }
    machine_ = profile::machine_for_device(recording.device);
    if (machine_)
      notes_.push_back(fmt::format("Its ceilings are taken to be those of {}.", machine_->name));
    if (!machine_ && recording.tool != Tool::nsight_compute)
      notes_.emplace_back("The GPU's ceilings are not known; give them with --machine.");
  }

  void note_availability(Recording& recording) const {
    if (!is_host_) return;
    std::vector<double> rates(5);
    for (double& rate : rates) rate = live_flops(threads_);
    recording.availability =
        std::min(median(rates) / bound::peak_flops(machine_.value(), DType::f32), 1.0);
  }

  /// Without a machine there are no bounds, but the layers can still be counted.
  std::optional<KernelBound> join_model(const LoadedModel& model, Recording& recording) {
    const Graph& graph = model.graph;
    left_out_ = model.left_out;
    for (const std::string& assumption : model.assumptions)
      notes_.push_back(fmt::format("For the bound, {}.", assumption));
    const BoundModel cold(graph, machine_ ? *machine_ : host_machine(threads_), CacheState::cold);
    if (recording.tool == Tool::pytorch || recording.tool == Tool::onnx_runtime) {
      if (!join_layers(graph, cold, recording))
        notes_.emplace_back(
            "The operators that ran differ from the model's, so some may be matched with the wrong "
            "layers.");
    } else {
      notes_.emplace_back(
          "The model gives only the whole bound; add a trace of PyTorch or ONNX Runtime to see its "
          "layers.");
    }
    if (!machine_) return std::nullopt;
    const Bound bound = cold.on(*machine_, cache_).whole();
    return KernelBound{bound.work, bound.cache_aware_seconds, bound.cache_aware_limit};
  }

  Profile of_own_build() {
    if (request_.dims.end() != std::ranges::find_if(request_.dims, [](auto& dim) {
          return dim.second.min != dim.second.max;
        }))
      notes_.emplace_back("A dimension with a range has its typical size.");
    const TemporaryFolder folder;
    StagedArtifact staged(folder.path() / "artifact");
    optimize_model(request_, {.budget = 0, .threads = settings_.threads}, observer_, staged);
    notes_.emplace_back("This is the untuned build; profile an artifact to see a tuned one.");
    return of_artifact(folder.path() / "artifact");
  }

  std::optional<KernelBound> artifact_bound(const Demand& whole) const {
    return machine_ ? std::optional(profile::bound_in_state(whole, *machine_, cache_))
                    : std::nullopt;
  }

  Profile of_artifact(const Path& folder) {
    const Manifest manifest = read_manifest(folder);
    profile::ArtifactWork work = profile::read_artifact_work(folder);
    if (!settings_.threads) threads_ = std::min(threads_, manifest.threads);
    observer_.progress("timing each kernel");
    Recording recording =
        time_artifact(folder, std::move(work.steps), threads_, request_.named_inputs);
    if (manifest.target == Target::cuda) cache_ = CacheState::cold;
    if (!is_device(manifest.target)) choose_machine(recording);
    note_availability(recording);
    if (!machine_) machine_ = make_setup({.target = manifest.target}, threads_).machine;
    if (is_emulator(recording.device)) machine_.reset();
    Profile profile = finish(recording, artifact_bound(work.whole), "Sunward");
    if (is_emulator(recording.device)) profile.timing = "emulated";
    return profile;
  }

  Recording timeline_of_artifact(const Traces& traces, Demand& whole) const {
    if (!traces.gpu_counters || traces.timeline)
      throw InputError(
          "of the traces, an artifact goes only with Nsight Compute's; profile the others alone");
    profile::ArtifactWork work = profile::read_artifact_work(request_.file);
    whole = work.whole;
    return {.tool = Tool::nsight_compute,
            .kernels = std::move(work.steps),
            .on_gpu = true,
            .device = traces.gpu_counters->device};
  }

  Profile of_traces() {
    if (!settings_.runtime.empty())
      throw InputError("with --trace nothing is run; leave out --runtime");
    Traces traces(settings_.traces);
    const bool is_built = is_artifact(request_.file);
    Demand artifact_demand;
    if (is_built) traces.timeline = timeline_of_artifact(traces, artifact_demand);
    Recording recording = traces.timeline       ? *traces.timeline
                          : traces.gpu_counters ? *traces.gpu_counters
                                                : traces.cpu_counters.value();
    choose_machine(recording);
    if (traces.timeline && traces.gpu_counters &&
        join_counters(*traces.gpu_counters, recording) == 0)
      throw InputError(
          "none of Nsight Compute's kernels is in the other; are they of one program?");
    if (traces.cpu_counters && recording.tool != Tool::perf_stat)
      note_whole_program(traces.cpu_counters->kernels[0]);
    const std::optional<KernelBound> whole =
        is_built                ? artifact_bound(artifact_demand)
        : request_.file.empty() ? std::nullopt
                                : join_model(load_model(request_, Purpose::bound), recording);
    return finish(recording, whole, std::string(name_of(recording.tool)));
  }

  void note_whole_program(const profile::Observation& program) {
    const profile::Finding finding = diagnose(program, {is_host_ ? machine_ : std::nullopt});
    notes_.push_back(fmt::format("By perf stat, the program as a whole is limited by {}: {}.",
                                 name_of(finding.cause), finding.evidence));
  }

  Profile finish(const Recording& recording, const std::optional<KernelBound>& whole,
                 std::string runtime) const {
    Profile profile = make_profile(recording, machine_, whole, cache_);
    profile.subject = request_.file.empty() ? settings_.traces.at(0) : request_.file.string();
    profile.runtime = std::move(runtime);
    profile.left_out = left_out_;
    profile.notes.insert(profile.notes.end(), notes_.begin(), notes_.end());
    if (profile.bound_seconds > profile.seconds) {
      profile.notes.emplace_back(
          "It beats the bound, so it multiplies less or more coarsely than the model says, or the "
          "ceilings are too low.");
    }
    if (profile.seconds <= 0)
      throw InputError("the run took no time, so there is nothing to profile");
    return profile;
  }

  const ModelRequest& request_;
  const ProfileSettings& settings_;
  const Observer& observer_;
  int threads_;
  std::optional<Machine> machine_;
  bool is_host_ = false;
  CacheState cache_ = CacheState::warm;
  std::vector<std::string> notes_;
  std::vector<LeftOut> left_out_;
};

Profile saved_or_traced(const Path& file, const ModelRequest& model, const Observer& observer) {
  if (std::optional<Profile> saved = profile::read_saved_profile(file)) return *std::move(saved);
  Profile profile = Profiler(model, {.traces = {file}}, observer).run();
  profile.subject = file;
  return profile;
}

}  // namespace

ProfileReport profile_model(const ModelRequest& request, const ProfileSettings& settings,
                            const Observer& observer) {
  if (request.file.empty() && settings.traces.empty())
    throw InputError("give a MODEL, or a --trace");
  if (const auto least = settings.fail_below; least && !(*least >= 0 && *least <= 100))
    throw InputError("--fail-below takes a percentage from 0 to 100");
  const bool is_saved = !request.traced && ending_of(request.file) == ".json";
  if (is_saved && !settings.traces.empty())
    throw InputError("{} is not a model; give it with --trace or --compare",
                     quote(request.file.string()));
  std::optional<Profile> before;
  if (!settings.compare.empty())
    before =
        saved_or_traced(settings.compare,
                        is_saved || is_artifact(request.file) ? ModelRequest() : request, observer);
  ProfileReport report{.profile = is_saved ? saved_or_traced(request.file, {}, observer)
                                           : Profiler(request, settings, observer).run(),
                       .least_percent = settings.fail_below};
  if (before) report.comparison = compare(*before, report.profile);
  if (settings.fail_below && !report.profile.bound_seconds)
    throw InputError("--fail-below needs a bound; give the model, and --machine");
  return report;
}

}  // namespace sunward
