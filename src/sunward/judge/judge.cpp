#include "sunward/judge/judge.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "sunward/base/error.h"
#include "sunward/base/hash.h"
#include "sunward/base/process.h"
#include "sunward/judge/runner.h"
#include "sunward/measure/probe.h"
#include "sunward/measure/timing.h"
#include "sunward/runtime/model.h"

namespace sunward {
namespace {

using Json = nlohmann::json;
using End = ChildResult::End;

constexpr double kTimeoutSeconds = 3600;
constexpr TimingLimits kBriefTiming{.min_rounds = 3, .max_rounds = 101, .seconds = 0.5};

std::string fingerprint_of(const std::vector<Array>& arrays) {
  std::string all;
  for (const Array& array : arrays) {
    all += fingerprint({reinterpret_cast<const char*>(array.data()), array.bytes().size()});
  }
  return all;
}

std::string cause_of(const ChildResult& result) {
  return result.end == End::timed_out ? "did not finish" : "crashed: " + result.text;
}

/// All, but for the later turns of a long loop, which run the same code on the same weights.
std::vector<bool> steps_to_check(const Program& program) {
  constexpr int kMostRepeats = 64;
  std::map<std::pair<const CompiledKernel*, Dims>, int> repeats;
  std::vector<bool> wanted;
  for (const Step& step : program.steps) {
    Dims weights;
    for (const Slot& slot : step.arguments) {
      if (slot.space == Slot::Space::weight) weights.push_back(slot.place);
    }
    wanted.push_back(++repeats[{step.kernel.get(), weights}] <= kMostRepeats);
  }
  return wanted;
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

}  // namespace

void throw_wrong_step(const Step& step, const std::string& fault) {
  throw VerificationError("the kernel for {} failed its check: {}", quote(step.name), fault);
}

Judge::Judge(const Workload& workload, std::vector<StepMeaning> steps,
             const cpu::Toolchain& toolchain)
    : reference_(workload.reference),
      steps_(std::move(steps)),
      inputs_(workload.inputs),
      sizes_(workload.sizes),
      toolchain_(toolchain) {}

Path Judge::link(const TemporaryFolder& folder, const std::vector<const Program*>& programs) const {
  std::set<Path> objects;
  for (const Program* program : programs) {
    std::ranges::copy(program->objects(), std::inserter(objects, objects.end()));
  }
  Path library = folder.path() / "kernels.so";
  toolchain_.link({objects.begin(), objects.end()}, library, {"-shared", "-lm"});
  return library;
}

std::optional<Judge::Verified> Judge::verify(const Program& program,
                                             const std::function<bool()>& stop,
                                             Timing timing) const {
  const TemporaryFolder folder;
  const Path library = link(folder, {&program});
  const auto job = [&] {
    Runner runner({&program}, library, inputs_, sizes_);
    Checker checker(reference_, steps_, inputs_);
    const auto memory = [&](const Slot& slot) { return runner.address(0, slot); };
    const std::vector<bool> wanted = steps_to_check(program);
    for (size_t step = 0; step < program.steps.size(); ++step) {
      runner.run_step(0, step);
      const auto fault = checker.after_step(step, memory, wanted[step]);
      if (fault) throw_wrong_step(program.steps[step], *fault);
    }
    const std::string outputs = fingerprint_of(runner.outputs());
    return Json::array({outputs, timing == Timing::wanted ? time_briefly(runner) : StepTimes()})
        .dump();
  };
  const ChildResult result = run_in_child(job, kTimeoutSeconds, stop);
  if (result.end == End::stopped) return std::nullopt;
  if (result.end != End::returned) throw VerificationError("the kernels {}", cause_of(result));
  const Json json = Json::parse(result.text);
  return Verified{json.at(0), json.at(1)};
}

std::optional<Judge::Race> Judge::race(const Program& incumbent, const Program& challenger,
                                       const std::vector<size_t>& to_check, int rounds,
                                       const std::function<bool()>& stop) const {
  const TemporaryFolder folder;
  const Path library = link(folder, {&incumbent, &challenger});
  const auto job = [&] {
    Race race;
    Runner runner({&incumbent, &challenger}, library, inputs_, sizes_);
    Checker checker(reference_, steps_, inputs_);
    const auto memory = [&](const Slot& slot) { return runner.address(1, slot); };
    for (size_t step = 0; step < challenger.steps.size(); ++step) {
      runner.run_step(1, step);
      if (to_check.empty()) continue;
      const auto fault = checker.after_step(step, memory, std::ranges::count(to_check, step) > 0);
      if (fault) race.faults[step] = *fault;
    }
    runner.time_steps(0);
    for (int round = 0; round < rounds && race.faults.empty(); ++round) {
      race.challenger.push_back(runner.time_steps(1));
      race.incumbent.push_back(runner.time_steps(0));
    }
    return Json::array({race.faults, race.incumbent, race.challenger}).dump();
  };
  const ChildResult result = run_in_child(job, kTimeoutSeconds, stop);
  if (result.end == End::stopped) return std::nullopt;
  if (result.end != End::returned) return Race{.crash = cause_of(result)};
  const Json json = Json::parse(result.text);
  return Race{std::nullopt, json.at(0), json.at(1), json.at(2)};
}

Judge::Timed Judge::time_artifact(const Path& folder, const Verified& verified, int threads) const {
  const auto job = [&] {
    double flops = live_flops(threads);
    double seconds = 0;
    {
      const Model model(folder, threads);
      const std::vector<Array> outputs = model.run(inputs_);
      if (fingerprint_of(outputs) != verified.outputs) {
        throw VerificationError("the artifact's outputs differ from those of its verified kernels");
      }
      const auto call = [&] { model.run(inputs_, outputs); };
      const double start = now();
      call();
      seconds = now() - start;
      if (seconds < kBriefTiming.seconds / 2)
        seconds = median(time_interleaved({call}, kBriefTiming)[0]);
    }
    flops = (flops + live_flops(threads)) / 2;
    return Json{seconds, flops}.dump();
  };
  const ChildResult result = run_in_child(job, kTimeoutSeconds);
  if (result.end != End::returned) throw VerificationError("the artifact {}", cause_of(result));
  const Json json = Json::parse(result.text);
  return {json.at(0), json.at(1)};
}

}  // namespace sunward
