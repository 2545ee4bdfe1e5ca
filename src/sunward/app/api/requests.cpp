#include "sunward/app/api/requests.h"

#include "sunward/analysis/measure/host_machine.h"
#include "sunward/app/report/views.h"
#include "sunward/compiler/compile/users_files.h"
#include "sunward/core/base/file_ending.h"
#include "sunward/core/machine/catalogue.h"
#include "sunward/core/machine/devices.h"
#include "sunward/core/machine/machine_file.h"
#include "sunward/model.h"
#include "sunward/tuning/optimize/setup.h"

namespace sunward {
namespace {

std::optional<DType> weight_type(const std::string& precision) {
  const std::string name = lower_case(precision);
  if (name.empty() || name == "fp32") return std::nullopt;
  if (name == "bf16") return DType::bf16;
  if (name == "int8") return DType::i8;
  if (name == "int4") return DType::i4;
  throw InputError("the precision must be fp32, bf16, int8 or int4, not {}", quote(precision));
}

OptimizeOptions checked_options(const Path& model, const OptimizeSettings& settings) {
  if (settings.threads) check_thread_count(*settings.threads);
  OptimizeOptions options{
      .budget = settings.budget,
      .threads = settings.threads.value_or(0),
      .cpu = settings.cpu,
      .prefix = settings.prefix.value_or(prefix_from(model.stem().string())),
      .direct = settings.direct,
      .target = find_target(settings.target),
      .arch = settings.arch,
      .tf32 = settings.tf32,
      .runner = settings.runner,
      .kernels = settings.kernels,
      .knowledge = settings.knowledge,
      .llm = settings.llm,
      .precision = weight_type(settings.precision),
  };
  if (settings.just_in_time) {
    options.weight_inputs = *settings.just_in_time;
    options.is_timed = settings.budget > 0;
    options.is_proved = options.checks_far_sizes = false;
  }
  check_options(options);
  return options;
}

/// Finding out takes a look at the driver, so it is done only where it saves work.
ModelRequest with_what_runs(ModelRequest request, const OptimizeOptions& options) {
  std::error_code missing;
  if (options.target == Target::cuda && std::filesystem::is_directory(request.file, missing))
    request.is_only_compiled = !cuda_setup(options).device;
  return request;
}

std::set<std::string> written_kernels(const OptimizeResult& result) {
  std::set<std::string> files;
  for (const KernelReport& kernel : result.kernels) {
    if (kernel.is_edited) files.insert(kernel.file);
  }
  return files;
}

}  // namespace

CacheState cache_state(const std::string& name) {
  if (name == "warm") return CacheState::warm;
  if (name == "cold") return CacheState::cold;
  throw InputError("the cache must be cold or warm, not {}", quote(name));
}

int threads_or_default(std::optional<int> threads) {
  if (!threads) return default_threads();
  check_thread_count(*threads);
  return *threads;
}

static MachineReport named_machine(const std::string& name, std::optional<int> threads) {
  if (name == "host") {
    const int count = threads_or_default(threads);
    return {host_machine(count), host_topology(), host_machine_file(count)};
  }
  MachineReport report = ending_of(name) == ".toml"
                             ? MachineReport{.machine = read_machine(name), .file = name}
                             : MachineReport{catalogue_machine(name)};
  if (threads) {
    throw InputError("{} states its own threads; leave that option out, or edit the file",
                     quote(name));
  }
  return report;
}

MachineReport find_devices(const std::string& name, std::optional<int> threads) {
  const std::optional<CountedName> counted = counted_name(name);
  MachineReport report = named_machine(counted ? counted->name : name, threads);
  if (counted) report.machine = repeated(std::move(report.machine), counted->count);
  return report;
}

MachineReport find_machine(const std::string& name, std::optional<int> threads) {
  MachineReport report = find_devices(name, threads);
  if (report.machine.devices == 1) return report;
  throw InputError("{} has {} devices, and only `sunward bound` can use several; name one device",
                   quote(name), report.machine.devices);
}

OptimizeReport optimize_model(const ModelRequest& request, const OptimizeSettings& settings,
                              const Observer& observer, StagedArtifact& staged) {
  OptimizeOptions options = checked_options(request.file, settings);
  LoadedModel model = load_model(with_what_runs(request, options), Purpose::optimize);
  options.inputs = std::move(model.inputs);
  options.examples = std::move(model.examples);
  options.description = model.description;
  options.progress = observer.progress;
  options.should_stop = observer.should_stop;
  OptimizeReport report{.model = request.file,
                        .prefix = options.prefix,
                        .mode = model.mode,
                        .result = optimize(model.graph, options, staged.path())};
  if (model.problem)
    std::ranges::copy(model.problem->notes, std::back_inserter(report.result.warnings));
  write_file(staged.path() / "report.html", html_text(page_of(report, staged.path())));
  record_generated_files(staged.path(), written_kernels(report.result));
  if (const std::optional<Path> kept = staged.publish()) {
    report.result.warnings.push_back(fmt::format(
        "edited files of the old artifact are not part of this one, and are now in its {}/; "
        "--kernel puts a kernel back",
        kept->string()));
  }
  return report;
}

}  // namespace sunward
