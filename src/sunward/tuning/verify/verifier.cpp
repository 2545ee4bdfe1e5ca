#include "sunward/tuning/verify/verifier.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "sunward/analysis/measure/probe.h"
#include "sunward/analysis/measure/timing.h"
#include "sunward/compiler/compile/example_inputs.h"
#include "sunward/compiler/target/cpu/toolchain.h"
#include "sunward/core/base/hash.h"
#include "sunward/core/base/process.h"
#include "sunward/error.h"
#include "sunward/tuning/verify/compare_example.h"
#include "sunward/tuning/verify/step_verifier.h"
#include "sunward/tuning/verify/trial_inputs.h"

namespace sunward {
namespace {

using Json = nlohmann::json;
using End = ChildResult::End;

constexpr double kTimeoutSeconds = 3600;
constexpr TimingLimits kBriefTiming{.min_rounds = 3, .max_rounds = 101, .seconds = 0.5};

std::string fingerprint_of(const std::vector<Array>& arrays) {
  std::string all;
  for (const Array& array : arrays) all += fingerprint(array.text());
  return all;
}

std::string cause_of(const ChildResult& result) {
  return result.end == End::timed_out ? "did not finish" : "crashed: " + result.text;
}

/// As many rounds as fit in a brief time, and at least one.
StepTimes time_briefly(Runner& runner) {
  StepTimes times;
  const double end = now() + kBriefTiming.seconds;
  do {
    times.push_back(runner.time_steps(0));
  } while (now() < end && std::ssize(times) < kBriefTiming.max_rounds / 2);
  return times;
}

std::string fingerprint_of_outputs(Runner& runner, const Graph& reference) {
  std::vector<Array> outputs;
  for (const Port& port : ports_of(reference, reference.outputs)) {
    outputs.push_back(
        runner.read({Slot::Space::output, std::ssize(outputs)}, port.type, port.dims));
  }
  return fingerprint_of(outputs);
}

Json or_null(const std::optional<double>& value) { return value ? Json(*value) : Json(); }
std::optional<double> unless_null(const Json& json) {
  return json.is_null() ? std::nullopt : std::optional<double>(json);
}

}  // namespace

std::string_view name_of(Timing timing) {
  return std::array{"none", "modelled", "emulated", "measured"}.at(static_cast<size_t>(timing));
}

Verifier::Verifier(const Workload& workload, std::vector<StepMeaning> steps, Testbed testbed)
    : workload_(workload), steps_(std::move(steps)), testbed_(std::move(testbed)) {}

Verifier Verifier::elsewhere(const Workload& workload, std::vector<StepMeaning> steps,
                             Testbed testbed) const {
  testbed.timing = Timing::none;
  Verifier other(workload, std::move(steps), std::move(testbed));
  other.effort_ = 0.25;
  other.linked_ = linked_;
  return other;
}

Verifier Verifier::on(const Workload& workload, std::vector<StepMeaning> steps) const {
  Verifier other(workload, std::move(steps), testbed_);
  other.effort_ = effort_;
  other.linked_ = linked_;
  return other;
}

std::optional<CallPath> Verifier::path_of(const Program& program, int64_t turn,
                                          const std::function<bool()>& stop) const {
  const auto job = [&](Runner& runner) {
    const CallPath path = record_path(runner, program, workload_.sizes, turn);
    return Json::array({path.sizes, path.visits}).dump();
  };
  const ChildResult result = with_runner({&program}, job, stop);
  if (result.end == End::stopped) return std::nullopt;
  if (result.end != End::returned) throw VerificationError("the kernels {}", cause_of(result));
  const Json json = Json::parse(result.text);
  return CallPath{json.at(0), json.at(1)};
}

Path Verifier::linked(const std::vector<const Program*>& programs) const {
  const Backend& backend = *programs[0]->backend;
  const std::vector<const CompiledKernel*> kernels = distinct_kernels(programs);
  std::string identity = testbed_.site ? "server" : "library";
  for (const CompiledKernel* kernel : kernels) identity += " " + kernel->source.symbol;
  if (identity == linked_->identity) return linked_->code;
  linked_->identity.clear();
  const Path folder = linked_->folder.path() / "code";
  std::filesystem::remove_all(folder);
  std::filesystem::create_directory(folder);
  if (testbed_.site) {
    linked_->code = build_server(folder, programs, backend.toolchain(), backend.target());
  } else {
    linked_->code = folder / "kernels.so";
    backend.toolchain().link(objects_of(kernels, backend.target()), linked_->code,
                             {"-shared", "-lm"});
  }
  linked_->identity = identity;
  return linked_->code;
}

ChildResult Verifier::with_runner(const std::vector<const Program*>& programs,
                                  const std::function<std::string(Runner&)>& job,
                                  const std::function<bool()>& stop) const {
  const Path code = linked(programs);
  const auto in_child = [&] {
    const RunnerInputs given{programs, workload_.inputs, workload_.sizes, workload_.forced};
    const auto runner =
        testbed_.site ? remote_runner(given, *testbed_.site, code) : local_runner(given, code);
    if (testbed_.cuts_loops_short) runner->limit_turns(kFewTurns);
    std::string result = job(*runner);
    runner->finish();
    return result;
  };
  return run_in_child(in_child, kTimeoutSeconds, stop);
}

StepTimes Verifier::modelled_times(const Program& program, int rounds) const {
  std::vector<double> seconds;
  for (const Step& step : program.steps) {
    const Dims sizes = program.sizes_of(step, workload_.sizes);
    seconds.push_back(step.kernel->model(values_of(program.symbols_of(step), sizes)) *
                      static_cast<double>(workload_.visits.at(step.stage)));
  }
  return StepTimes(rounds, seconds);
}

std::optional<Verifier::Verified> Verifier::verify(const Program& program,
                                                   const std::function<bool()>& stop) const {
  const auto job = [&](Runner& runner) {
    const StepVerifier verifier(runner, program, workload_, steps_, testbed_.tolerance);
    verifier.check_example();
    const std::string outputs = fingerprint_of_outputs(runner, workload_.reference);
    const StepTimes times = runs_for_times() ? time_briefly(runner) : StepTimes();
    verifier.look_for_trouble(effort_, testbed_.is_emulated);
    return Json::array({outputs, times}).dump();
  };
  const ChildResult result = with_runner({&program}, job, stop);
  if (result.end == End::stopped) return std::nullopt;
  if (result.end != End::returned) throw VerificationError("the kernels {}", cause_of(result));
  const Json json = Json::parse(result.text);
  return Verified{json.at(0), testbed_.timing == Timing::modelled ? modelled_times(program)
                                                                  : json.at(1).get<StepTimes>()};
}

std::optional<Verifier::Race> Verifier::race(const Program& incumbent, const Program& challenger,
                                             const std::vector<size_t>& to_check, int rounds,
                                             const std::function<bool()>& stop) const {
  if (testbed_.timing == Timing::modelled) {
    return Race{.incumbent = modelled_times(incumbent, rounds),
                .challenger = modelled_times(challenger, rounds)};
  }
  const auto job = [&](Runner& runner) {
    Race race;
    StepChecker checker(workload_.reference, steps_, workload_.inputs, testbed_.tolerance);
    std::vector<bool> wanted(challenger.steps.size());
    for (const size_t step : to_check) wanted[step] = true;
    if (to_check.empty()) {
      runner.time_steps(1);
    } else {
      race.faults = run_and_check(runner, 1, challenger, workload_, checker, wanted);
    }
    runner.time_steps(0);
    for (int round = 0; round < rounds && race.faults.empty(); ++round) {
      race.challenger.push_back(runner.time_steps(1));
      race.incumbent.push_back(runner.time_steps(0));
    }
    return Json::array({race.faults, race.incumbent, race.challenger}).dump();
  };
  try {
    const ChildResult result = with_runner({&incumbent, &challenger}, job, stop);
    if (result.end == End::stopped) return std::nullopt;
    if (result.end != End::returned) return Race{.crash = cause_of(result)};
    const Json json = Json::parse(result.text);
    return Race{std::nullopt, json.at(0), json.at(1), json.at(2)};
  } catch (const Error& error) {
    // A device may refuse a kernel, and a remote one reports its crashes.
    return Race{.crash = fmt::format("failed: {}", error.what())};
  }
}

Verifier::Final Verifier::try_artifact(const Artifact& artifact, const Verified& verified,
                                       const std::vector<Example>& examples) const {
  const Manifest manifest = read_manifest(artifact.folder);
  const Path caller =
      testbed_.site ? build_caller(artifact.build, artifact.program, manifest.prefix) : Path();
  const auto job = [&] {
    Final found;
    const bool probes = !testbed_.site && runs_for_times();
    const double flops_before = probes ? live_flops(manifest.threads) : 0;
    {
      const auto calls =
          testbed_.site ? remote_calls(artifact.folder, artifact.program, *testbed_.site, caller)
                        : local_calls(artifact.folder);
      int drawn = 0;
      for (const Example& example : examples) {
        // An emulator takes too long over more than the user's own and one other.
        if (testbed_.is_emulated && !example.trouble.empty() && ++drawn > 1) continue;
        const std::optional<double> error =
            compare_with_example(*calls, artifact.graph, example, testbed_.tolerance);
        if (error && example.trouble.empty())
          found.example_error = std::max(found.example_error.value_or(0), *error);
      }
      if (fingerprint_of(calls->run(workload_.inputs)) != verified.outputs) {
        throw VerificationError("the artifact's outputs differ from those of its verified kernels");
      }
      if (runs_for_times()) found.seconds = calls->time(workload_.inputs);
    }
    if (probes) found.live_flops = (flops_before + live_flops(manifest.threads)) / 2;
    return Json::array(
               {or_null(found.seconds), or_null(found.live_flops), or_null(found.example_error)})
        .dump();
  };
  const ChildResult result = run_in_child(job, kTimeoutSeconds);
  if (result.end != End::returned) throw VerificationError("the artifact {}", cause_of(result));
  const Json json = Json::parse(result.text);
  return {unless_null(json.at(0)), unless_null(json.at(1)), unless_null(json.at(2))};
}

}  // namespace sunward
