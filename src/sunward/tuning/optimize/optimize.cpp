#include "sunward/tuning/optimize/optimize.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "sunward/analysis/measure/host_machine.h"
#include "sunward/analysis/measure/timing.h"
#include "sunward/compiler/compile/artifact.h"
#include "sunward/compiler/compile/example_inputs.h"
#include "sunward/compiler/compile/proofs.h"
#include "sunward/compiler/schedule/simt/cutlass_call.h"
#include "sunward/core/base/topology.h"
#include "sunward/model.h"
#include "sunward/tuning/optimize/built_bounds.h"
#include "sunward/tuning/optimize/edits.h"
#include "sunward/tuning/optimize/kernel_reports.h"
#include "sunward/tuning/optimize/llm_tuner.h"
#include "sunward/tuning/optimize/narrowed.h"
#include "sunward/tuning/optimize/plan_choice.h"
#include "sunward/tuning/optimize/setup.h"
#include "sunward/tuning/optimize/tuner.h"
#include "sunward/tuning/optimize/winner.h"

namespace sunward {
namespace {

/// The far end of a range is checked only if it is about this much work, or less.
constexpr double kMostCheckedFlops = 1e11;
constexpr double kMostCheckedEmulatedFlops = 1e8;
/// The first turn of a loop often has a state of zeros.
constexpr int64_t kCheckedTurn = 1;

double speedup_of(const Verifier::Race& race, const std::vector<size_t>& steps) {
  return paired_ratio(total_by_round(race.incumbent, steps), total_by_round(race.challenger, steps))
      .median;
}

/// What one attempt starts from.
struct PlanOptions {
  Algorithms algorithms = Algorithms::fastest;
  std::set<LayerId> direct_layers;
  int trials = 0;  ///< That it took to choose those, and how long they took.
  double seconds = 0;
};

/// One attempt at optimize.
class Optimization {
 public:
  Optimization(const Graph& graph, const OptimizeOptions& options, const Setup& setup, Path folder,
               PlanOptions plan_options, TuningLog& log)
      : log_(log),
        plan_options_(std::move(plan_options)),
        graph_(graph),
        options_(options),
        setup_(setup),
        folder_(std::move(folder)),
        ranges_(ranges_of(graph)),
        workload_(make_workload(graph, sizes_of_given(graph, options.inputs), options.inputs)),
        plan_(options.description && options.target == Target::cuda
                  ? make_described_plan(*options.description)
                  : plan_for(graph, setup.hardware, plan_options_.algorithms,
                             plan_options_.direct_layers)),
        compiler_(plan_, setup.hardware, *setup.backend),
        result_{.isa = setup.backend->instruction_set(),
                .threads = setup.hardware.threads,
                .target = setup.backend->target(),
                .device = setup.name,
                .runs_here = setup.runs_here,
                .source_ending = std::string(setup.backend->source_ending())} {}

  /// Gives nothing if it finds a better plan, which `course` then has.
  std::optional<OptimizeResult> run(const std::vector<Edit>& edits) {
    say(fmt::format("compiling {} layers as {} kernels for {}", graph_.layers.size(),
                    plan_.groups.size(), result_.isa));
    build_ = compiler_.initial(options_.should_stop);
    const Build edited = with_edits(compiler_, build_, edits);
    count_work();
    testbeds_ = find_testbeds(
        setup_, bounds_->flops(),
        std::ranges::all_of(build_, [](auto& kernel) { return bool(kernel.code->model); }));
    if (!options_.is_timed) testbeds_.first.timing = Timing::none;
    const Verifier scout(workload_, {}, testbeds_.first);
    if (testbeds_.runs && !graph_.flow.empty()) {
      workload_ = on_its_path(scout, workload_, kCheckedTurn, options_.should_stop);
      count_work();
    }
    const Verifier verifier = scout.on(workload_, steps_of(workload_));
    if (!testbeds_.runs) say("only compiled: " + testbeds_.why_not);
    if (testbeds_.runs) say("checking each kernel against the fp64 interpreter" + testbeds_.under);
    Verifier::Verified verified = verify(verifier, options_.should_stop);
    if (!edits.empty()) adopt_edits(edited, verifier, verified);
    result_.compile_seconds = now() - start_;
    // A GPU's model is too rough to choose by.
    const bool can_rank = timing() == Timing::measured ||
                          (timing() == Timing::modelled && !is_device(result_.target));
    if (options_.budget > 0 && can_rank) {
      if (finds_better_plan(verifier, verified)) return std::nullopt;
      tune(verifier, verified);
    }
    if (!options_.llm.url.empty() && !can_rank)
      result_.warnings.emplace_back(
          "the language model was not asked, since its kernels cannot be timed here");
    finish(verifier, verified);
    return result_;
  }

  const PlanOptions& plan_options() const { return plan_options_; }

  /// What it does in another way than the model, if a failed check may be down to that.
  std::optional<std::string_view> suspect() const {
    if (has_edits_ || !(has_winograd() || plan_.has_less_work)) return std::nullopt;
    return has_winograd() ? "Winograd convolution" : "the rewrites that do less work";
  }

 private:
  bool has_winograd() const {
    return std::ranges::count(plan_.groups, Family::winograd, &Group::family) > 0;
  }

  Timing timing() const { return testbeds_.first.timing; }

  void say(const std::string& line) const {
    if (options_.progress) options_.progress(line);
  }

  bool told_to_stop() const { return options_.should_stop && options_.should_stop(); }

  std::vector<StepMeaning> steps_of(const Workload& workload) const {
    return trace_steps(workload.reference,
                       compiler_.results(build_, compiler_.assemble(build_), workload.reference));
  }

  void count_work() {
    // Without the target's ceilings, any machine serves to count the work.
    bounds_.emplace(workload_, values_of(graph_.symbols, workload_.sizes), plan_,
                    setup_.machine ? *setup_.machine : host_machine(default_threads()),
                    result_.target == Target::cuda ? CacheState::cold : CacheState::warm);
  }

  template <class Result>
  static Result unless_stopped(std::optional<Result> result) {
    if (!result) throw Interrupted("interrupted before there was a verified result");
    return *std::move(result);
  }

  /// The workload with the counts that its inputs give.
  Workload on_its_path(const Verifier& verifier, Workload workload, int64_t turn,
                       const std::function<bool()>& stop) const {
    if (graph_.flow.empty()) return workload;
    CallPath path =
        unless_stopped(verifier.on(workload, {}).path_of(compiler_.assemble(build_), turn, stop));
    workload.reference = at_sizes(graph_, workload.sizes = std::move(path.sizes));
    workload.visits = std::move(path.visits);
    return workload;
  }

  /// Gives the visits of the call, or nothing if the model refuses it.
  std::vector<int64_t> check_made_up(const Verifier& verifier,
                                     const std::function<Workload()>& make, int64_t turn,
                                     const std::function<bool()>& stop) const {
    try {
      Testbed testbed = testbeds_.first;
      testbed.cuts_loops_short = turn == kCheckedTurn;
      const Verifier other = verifier.elsewhere(workload_, {}, testbed);
      const Workload own = on_its_path(other, make(), turn, stop);
      unless_stopped(other.on(own, steps_of(own)).verify(compiler_.assemble(build_), stop));
      return own.visits;
    } catch (const InputError&) {
      return {};
    }
  }

  /// Checks the last turn of each loop, and the sides of branches that the inputs did not take.
  void check_other_paths(const Verifier& verifier, const std::function<bool()>& stop) const {
    constexpr int kMostDetours = 4;
    std::vector<int64_t> visits = workload_.visits;
    if (std::ranges::max(visits) > kCheckedTurn + 1)
      check_made_up(verifier, [&] { return workload_; }, INT64_MAX, stop);
    for (int round = 0; round < kMostDetours; ++round) {
      Workload detour = workload_;
      detour.forced = sides_not_taken(graph_.flow, visits);
      if (detour.forced.empty()) return;
      const Dims more = check_made_up(verifier, [&] { return detour; }, kCheckedTurn, stop);
      if (more.empty()) return;
      std::ranges::transform(visits, more, visits.begin(), std::plus{});
    }
  }

  /// Checks the build in every testbed and at other sizes, and gives the first testbed's verdict.
  Verifier::Verified verify(const Verifier& verifier, const std::function<bool()>& stop) const {
    const Program program = compiler_.assemble(build_);
    if (!testbeds_.runs)
      return {.times =
                  timing() == Timing::modelled ? verifier.modelled_times(program) : StepTimes()};
    Verifier::Verified verified = unless_stopped(verifier.verify(program, stop));
    for (const Testbed& testbed : testbeds_.others) {
      const Verifier other = verifier.elsewhere(workload_, {}, testbed);
      const Workload own = on_its_path(other, workload_, kCheckedTurn, stop);
      unless_stopped(other.on(own, steps_of(own)).verify(program, stop));
    }
    if (!graph_.flow.empty()) check_other_paths(verifier, stop);
    const Dims given(workload_.sizes.begin(), workload_.sizes.begin() + std::ssize(ranges_));
    const auto volume = [](const Dims& sizes) { return static_cast<double>(element_count(sizes)); };
    const double most =
        std::max(bounds_->flops(),
                 timing() == Timing::measured ? kMostCheckedFlops : kMostCheckedEmulatedFlops);
    for (const Dims& sizes : other_sizes(ranges_, given)) {
      if (bounds_->flops() * volume(sizes) / std::max(volume(given), 1.0) > most) continue;
      check_made_up(verifier, [&] { return make_workload(graph_, sizes); }, kCheckedTurn, stop);
    }
    return verified;
  }

  /// The user's kernels stay even if they are slower, but never if they are wrong.
  void adopt_edits(const Build& edited, const Verifier& verifier, Verifier::Verified& verified) {
    say("judging the edited kernels");
    has_edits_ = true;
    const Build generated = std::exchange(build_, edited);
    verified = verify(verifier, options_.should_stop);
    if (!testbeds_.runs) return;
    if (const auto objection = contest(edited, generated, Slower::allowed))
      throw VerificationError("the judge turned the edited kernels down: {}", *objection);
    if (timing() != Timing::measured) return;
    const Verifier::Race race = final_race(verifier, generated, edited, verified, "edited");
    for (const std::vector<size_t>& steps : steps_by_code(build_)) {
      if (!build_[steps[0]].edit) continue;
      for (const size_t step : steps) edit_speedups_[step] = speedup_of(race, steps);
    }
  }

  Verifier::Race final_race(const Verifier& verifier, const Build& incumbent,
                            const Build& challenger, const Verifier::Verified& verified,
                            std::string_view adjective) const {
    constexpr int kFinalRounds = 11;
    const int rounds = std::max<int>(kFinalRounds, static_cast<int>(verified.times.size()));
    const Verifier::Race race =
        verifier.race(compiler_.assemble(incumbent), compiler_.assemble(challenger), {}, rounds, {})
            .value();
    if (race.crash) throw VerificationError("the {} kernels {}", adjective, *race.crash);
    return race;
  }

  std::vector<Tunable> tunables(const Verifier::Verified& verified) const {
    return tunables_of(compiler_, build_, median_by_step(verified.times), *bounds_, setup_,
                       timing());
  }

  bool finds_better_plan(const Verifier& verifier, const Verifier::Verified& verified) {
    // It builds the model twice more, which a small budget had better spend on schedules.
    const bool has_time = options_.budget >= 3 * result_.compile_seconds;
    if (!has_time || has_edits_ || !has_winograd() || !plan_options_.direct_layers.empty())
      return false;
    say("choosing the convolutions' algorithms");
    const double start = now();
    PlanChoice choice(graph_, setup_, verifier, compiler_, compiler_.assemble(build_), log_,
                      options_.should_stop);
    try {
      plan_options_.direct_layers = choice.direct_layers(tunables(verified));
    } catch (const Interrupted&) {
      return false;  // The verified build stands.
    }
    plan_options_.trials = choice.trials();
    plan_options_.seconds = now() - start;
    return !plan_options_.direct_layers.empty();
  }

  /// Replaces the build and its verdict if tuning finds one that is faster as a whole.
  void tune(const Verifier& verifier, Verifier::Verified& verified) {
    warn_of_missing_cutlass();
    BestBuild best_build(compiler_, verifier, build_, tunables(verified), log_, options_,
                         [&](const Build& next, const Build& known) {
                           return contest(next, known, Slower::refused);
                         });
    search(best_build);
    if (best_build.kept() + best_build.recalled() == 0) return;
    say("checking the tuned kernels");
    std::vector<size_t> all(build_.size());
    std::iota(all.begin(), all.end(), 0);
    const double speedup =
        speedup_of(final_race(verifier, build_, best_build.best(), verified, "tuned"), all);
    if (speedup <= 1) {
      say("the tuned kernels are no faster as a whole; keeping the default ones");
      return;
    }
    if (const auto objection = contest(best_build.best(), build_, Slower::refused)) {
      result_.warnings.push_back("the judge turned the tuned kernels down: " + *objection);
      best_build.forget_winners(build_);
      return;
    }
    const Build defaults = std::exchange(build_, best_build.best());
    try {
      verified = verify(verifier, {});
    } catch (const VerificationError& error) {
      result_.warnings.push_back(
          fmt::format("kept the default kernels, since with the tuned ones {}", error.what()));
      best_build.forget_winners(build_ = defaults);
      return;
    }
    result_.kept = best_build.kept();
    result_.recalled = best_build.recalled();
    result_.tuning_speedup = speedup;
  }

  void search(BestBuild& best_build) {
    const double start = now() - plan_options_.seconds;
    const auto after = [&](double share) {
      return [this, start, share] {
        return now() - start >= share * options_.budget || told_to_stop();
      };
    };
    const bool has_llm = !options_.llm.url.empty();
    Tuner(best_build, log_, options_, after(has_llm ? 0.5 : 1)).run();
    if (has_llm) {
      result_.llm = LlmTuner(best_build, log_, options_, after(1)).run();
      if (!result_.llm->ended_by.empty()) result_.warnings.push_back(result_.llm->ended_by);
    }
    std::ranges::copy(best_build.warnings(), std::back_inserter(result_.warnings));
    result_.trials = plan_options_.trials + best_build.trials();
    result_.interrupted = told_to_stop();
    result_.tuning_seconds = now() - start;
  }

  void warn_of_missing_cutlass() {
    if (setup_.no_cutlass.empty()) return;
    for (size_t group = 0; group < plan_.groups.size(); ++group) {
      if (!simt::suits_cutlass(compiler_.problem(group))) continue;
      result_.warnings.push_back("tuning did not try CUTLASS: " + setup_.no_cutlass);
      return;
    }
  }

  /// The contest needs processes on this computer, and a graph without a flow. Other winners have
  /// only the checks above.
  std::optional<std::string> contest(const Build& next, const Build& known, Slower slower) const {
    if (!setup_.runs_here || !options_.runner.empty() || !graph_.flow.empty()) return std::nullopt;
    const TemporaryFolder incumbent;
    const TemporaryFolder challenger;
    write_artifact_of(compiler_.assemble(known), incumbent.path(), TemporaryFolder().path());
    write_artifact_of(compiler_.assemble(next), challenger.path(), TemporaryFolder().path());
    return objection_to(challenger.path(), incumbent.path(), workload_.reference, options_,
                        result_.threads, slower);
  }

  void finish(const Verifier& verifier, const Verifier::Verified& verified) {
    const auto proofs = prove_kernels();
    const Program program = compiler_.assemble(build_);
    const TemporaryFolder build;
    result_.verified = testbeds_.runs;
    result_.not_run = testbeds_.why_not;
    result_.timing = name_of(timing());
    write(program, build.path());
    report_proofs(build_, proofs, result_);
    warn_of_scalar_code(build_, result_);
    Verifier::Final last;
    if (testbeds_.runs) {
      last = verifier.try_artifact({folder_, build.path(), program, graph_}, verified,
                                   options_.examples);
      result_.verified_against = {"fp64 interpreter" + testbeds_.under};
      result_.framework_error = last.example_error;
      if (last.example_error) result_.verified_against.push_back(options_.examples[0].framework);
    }
    if (timing() == Timing::none) return;
    const std::vector<double> seconds = median_by_step(verified.times);
    for (size_t step = 0; step < seconds.size(); ++step)
      result_.kernels[step].seconds = seconds[step];
    result_.seconds = last.seconds.value_or(std::accumulate(seconds.begin(), seconds.end(), 0.0));
    if (!has_bounds()) return;
    result_.machine = setup_.machine;
    result_.bound_seconds = bounds_->seconds(build_);
    result_.direct_bound_seconds = bounds_->direct().fused_seconds;
    result_.limit = bounds_->direct().limit;
    if (last.live_flops)
      result_.live_bound_seconds = bounds_->seconds_at_rate(build_, *last.live_flops);
  }

  std::vector<std::optional<prove::CheckResult>> prove_kernels() {
    if (!options_.is_proved) return std::vector<std::optional<prove::CheckResult>>(build_.size());
    say("proving the kernels' data flow");
    return prove_build(compiler_, build_, options_.should_stop);
  }

  /// Beside an emulator's time, a bound would mean nothing.
  bool has_bounds() const {
    return setup_.machine && (timing() == Timing::measured || timing() == Timing::modelled);
  }

  Manifest write_artifact_of(const Program& program, const Path& folder, const Path& build) const {
    Manifest manifest = write_artifact(folder, program, options_.prefix, build);
    manifest.verified = testbeds_.runs;
    manifest.example_limits = example_limits(workload_.reference);
    manifest.ranges = ranges_;
    for (size_t i = 0; i < ranges_.size(); ++i) manifest.ranges[i].typical = workload_.sizes[i];
    write_manifest(folder, manifest);
    return manifest;
  }

  void write(const Program& program, const Path& build) {
    say("writing the artifact");
    const Manifest manifest = write_artifact_of(program, folder_, build);
    for (const SizeRange& range : manifest.ranges) result_.sizes[range.name] = range.typical;
    profile::ArtifactWork work = bounds_->work(build_);
    for (size_t step = 0; step < manifest.steps.size(); ++step) {
      const KernelReport& kernel = result_.kernels.emplace_back(report(step, manifest.steps[step]));
      profile::Observation& own = work.steps[step];
      std::tie(own.name, own.operation, own.layers) =
          std::tie(kernel.name, kernel.operations, kernel.layers);
    }
    write_artifact_work(folder_, work);
  }

  KernelReport report(size_t step, const Manifest::Launch& launch) const {
    KernelReport kernel = describe_kernel(graph_, plan_.groups[step], build_[step], launch);
    const KernelBound bound = bounds_->of_step(build_, step);
    kernel.contraction_flops = bound.work.contraction_flops;
    if (has_bounds())
      std::tie(kernel.bound_seconds, kernel.limit) = std::tie(bound.seconds, bound.limit);
    if (edit_speedups_.contains(step)) kernel.edit_speedup = edit_speedups_.at(step);
    return kernel;
  }

  double start_ = now();
  TuningLog& log_;
  PlanOptions plan_options_;
  const Graph& graph_;
  const OptimizeOptions& options_;
  const Setup& setup_;
  Path folder_;
  std::vector<SizeRange> ranges_;
  Workload workload_;
  Plan plan_;
  Compiler compiler_;
  Build build_;
  bool has_edits_ = false;
  std::map<size_t, double> edit_speedups_;  ///< By step.
  std::optional<BuiltBounds> bounds_;
  Testbeds testbeds_;
  OptimizeResult result_;
};

OptimizeResult optimize_with(const Graph& graph, const OptimizeOptions& options, const Setup& setup,
                             const Path& folder, const std::vector<Edit>& edits, TuningLog& log) {
  PlanOptions plan_options{.algorithms = options.direct ? Algorithms::direct : Algorithms::fastest};
  for (std::string setback;;) {
    Optimization attempt(graph, options, setup, folder, plan_options, log);
    try {
      if (std::optional<OptimizeResult> result = attempt.run(edits)) {
        if (!setback.empty()) result->warnings.push_back(setback);
        return *std::move(result);
      }
      plan_options = attempt.plan_options();
    } catch (const VerificationError& error) {
      if (!attempt.suspect()) throw;
      for (const Path& written : std::filesystem::directory_iterator(folder))
        std::filesystem::remove_all(written);
      setback = fmt::format("built without {}, since with it {}", *attempt.suspect(), error.what());
      if (options.progress) options.progress("warning: " + setback);
      plan_options.algorithms = Algorithms::direct;
    }
  }
}

}  // namespace

void check_options(const OptimizeOptions& options) {
  if (!std::isfinite(options.budget) || options.budget < 0) {
    throw InputError("the budget must be 0 or more seconds, not {:g}", options.budget);
  }
  check_prefix(options.prefix);
  if (options.threads != 0) check_thread_count(options.threads);
  check_target_options(options);
  if (options.llm.url.empty()) return;
  if (options.budget == 0)
    throw InputError("a language model works during tuning; give a budget above 0");
  chat::check_settings(options.llm);
}

OptimizeResult optimize(const Graph& graph, const OptimizeOptions& options, const Path& folder) {
  check_options(options);
  if (options.precision) return optimize_narrowed(graph, options, folder);
  const Setup setup = make_setup(with_instructions_for(graph, options), threads_for(options));
  const std::vector<Edit> edits = read_edits(options.kernels, setup.hardware.lanes);
  TuningLog log(options.budget > 0 ? options.knowledge : "none");
  OptimizeResult result = optimize_with(graph, options, setup, folder, edits, log);
  std::ranges::copy(log.finish(), std::back_inserter(result.warnings));
  return result;
}

}  // namespace sunward
