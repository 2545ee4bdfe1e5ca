#include "sunward/tuning/suites/bench.h"

#include <fmt/chrono.h>

#include <ctime>

#include "sunward/model.h"
#include "sunward/tuning/suites/c_interface.h"
#include "sunward/tuning/suites/python_worker.h"
#include "sunward/tuning/suites/solution.h"

namespace sunward::suites {
namespace {

std::string parameters_word(const Task& task, const Outcome& outcome) {
  if (task.reference->signature().parameters.empty()) return "none";
  if (!task.has_fresh_parameters) return "own";
  return outcome.preparation == "seed" ? "fresh, matched by seed" : "fresh, copied by name";
}

void record_accuracy(const Outcome& outcome, const Task& task, WorkloadResult& result) {
  const Accuracy& accuracy = outcome.accuracy;
  result.checked_calls = accuracy.checked_calls;
  result.max_error = accuracy.largest_error;
  result.max_relative_error = accuracy.largest_relative_error;
  result.has_nan = accuracy.has_nan;
  result.has_inf = accuracy.has_infinity;
  result.upstream_passes = accuracy.upstream_passes;
  if (task.upstream) result.upstream_rule = task.upstream->name;
  for (const auto& [applies, label] :
       {std::pair{outcome.is_degenerate, "degenerate"},
        {outcome.cause == "random", "random"},
        {outcome.calls_reference, "calls_reference"},
        {accuracy.needed_envelope && outcome.times, "ill_conditioned"}}) {
    if (applies) result.labels.emplace_back(label);
  }
}

void record_times(const ContestTimes& times, WorkloadResult& result) {
  result.seconds = times.seconds;
  result.baseline_seconds = times.baseline_seconds;
  result.speedup = times.speedup.median;
  result.speedup_low = times.speedup.low;
  result.speedup_high = times.speedup.high;
  result.conclusive = times.is_conclusive;
  result.rounds = times.rounds;
  result.batch = times.batch;
  result.crossing_share = times.crossing_share;
  result.device_seconds = times.device_seconds;
  if (times.crossing_share > 0.05)
    result.warnings.push_back(
        fmt::format("{:.0f}% of the time is spent crossing processes", 100 * times.crossing_share));
  if (times.device_seconds &&
      std::abs(*times.device_seconds / times.seconds - 1) > 0.1 + times.crossing_share) {
    result.warnings.push_back(fmt::format(
        "the device's events say {:.3g} s; the judge's own clock counts", *times.device_seconds));
  }
}

void record_fault(Status status, const std::string& cause, const std::string& message,
                  WorkloadResult& result) {
  result.status = status;
  result.cause = cause;
  result.message = message;
}

}  // namespace

/// One solution on all workloads of one problem.
class Bench::Run {
 public:
  Run(Bench& bench, const Path& problem, const Path& solution)
      : bench_(bench),
        options_(bench.options_),
        folder_(options_.scratch),
        rival_folder_(options_.scratch),
        solution_(options_.optimize ? own_solution(folder_.path(), options_)
                                    : read_solution(solution, folder_.path(), options_)) {
    if (!options_.baseline.empty())
      rival_ = read_solution(options_.baseline, rival_folder_.path(), options_);
    // Python takes seconds to start, so all start at once.
    candidate_.emplace(solution_.entry, options_.limits, *file_);
    if (rival_ || !is_graph_file(problem))
      start_baseline(rival_ ? rival_->entry : python_entry(options_, false));
    problem_ = bench.reader_.open(problem, folder_.path());
    if (!rival_ && problem_->kind == "graph") baseline_.reset();
    if (const Path source = folder_.path() / "problem.py";
        rival_ && std::filesystem::exists(source))
      std::filesystem::copy(source, rival_folder_.path());
  }

  ProblemResult all_workloads() {
    ProblemResult result{.name = problem_->name,
                         .solution = solution_.name,
                         .baseline = rival_ ? rival_->name : problem_->baseline_name,
                         .warnings = solution_.warnings};
    for (size_t i = 0; i < problem_->workloads.size(); ++i) {
      if (!options_.workload.empty() && problem_->workloads[i].name != options_.workload) continue;
      const WorkloadResult& own = result.workloads.emplace_back(one_workload(i));
      if (result.status == Status::passed)
        std::tie(result.status, result.message) = std::tie(own.status, own.message);
    }
    if (result.workloads.empty())
      throw InputError("the problem has no workload {}; its first is {}", quote(options_.workload),
                       quote(problem_->workloads.at(0).name));
    return result;
  }

 private:
  void start_baseline(const Entry& entry) {
    baseline_.emplace(entry, rival_ ? options_.limits : kTrustedLimits, *file_);
  }

  WorkloadResult one_workload(size_t index) {
    const auto& [name, definition] = problem_->workloads[index];
    WorkloadResult result{.name = name, .definition = definition};
    options_.progress(fmt::format("judging {} on {}", quote(problem_->name), quote(name)));
    try {
      const bool own_weights = solution_.has_own_weights || (rival_ && rival_->has_own_weights);
      judge_task(problem_->select(index, own_weights), result);
    } catch (const Fault& fault) {
      record_fault(fault.status, fault.cause, fault.what(), result);
    }
    if (result.status != Status::passed) dismiss_contestants();
    return result;
  }

  void dismiss_contestants() {
    candidate_.reset();
    baseline_.reset();
    file_.emplace();
  }

  void judge_task(const Task& task, WorkloadResult& result) {
    result.warnings = task.warnings;
    if (!candidate_) candidate_.emplace(solution_.entry, options_.limits, *file_);
    if (!baseline_) start_baseline(rival_ ? rival_->entry : problem_->baseline_entry());
    const Side ours{*candidate_, solution_.recipe(*problem_, task)};
    const Side theirs{*baseline_, rival_ ? rival_->recipe(*problem_, task)
                                         : problem_->baseline_recipe(task, false)};
    ContestRules rules = rules_for(task, options_);
    // Without Python to wait for, a kernel's author can have an answer at once.
    if (problem_->kind == "graph" && !options_.seconds) rules.seconds_if_quick = 1;
    rules.after_turn = [this, rest = rules.after_turn] {
      if (bench_.clocks_) bench_.clocks_->read();
      rest();
    };
    const Outcome outcome = hold_contest(*task.reference, ours, theirs, *file_, rules);
    result.parameters = parameters_word(task, outcome);
    record_accuracy(outcome, task, result);
    if (!outcome.times) return record_fault(outcome.status, outcome.cause, outcome.message, result);

    result.timing = is_device(options_.target) && is_emulator(bench_.scorer_.machine_name())
                        ? "emulated"
                        : "measured";
    record_times(*outcome.times, result);
    if (outcome.releases_memory)
      result.warnings.emplace_back(
          "memory is freed after each turn to leave room, so a side that allocates pays for page "
          "faults");
    if (const auto warning = bench_.clocks_ ? bench_.clocks_->take_warning() : std::nullopt)
      result.warnings.push_back(*warning);
    if (problem_->workloads.size() == 1) dismiss_contestants();  // Scoring may need their memory.
    bench_.scorer_.score(*problem_, task, result);
  }

  Bench& bench_;
  const Options& options_;
  TemporaryFolder folder_;
  TemporaryFolder rival_folder_;
  Solution solution_;
  std::optional<Solution> rival_;
  std::optional<SharedFile> file_{std::in_place};
  std::optional<Contestant> candidate_;
  std::optional<Contestant> baseline_;
  std::unique_ptr<Problem> problem_;
};

Bench::Bench(const Options& options, bool many)
    : options_(options), reader_(options, many), scorer_(options) {
  if (options.sandbox) require_sandbox();
  if (options.target == Target::cuda) clocks_.emplace(options.lock_megahertz);
}

ProblemResult Bench::judge(const Path& problem, const Path& solution) {
  ProblemResult result = Run(*this, problem, solution).all_workloads();
  result.problem = problem;
  result.machine = scorer_.machine_name();
  result.target = name_of(options_.target);
  result.threads = options_.threads;
  result.cache = options_.cold ? "cold" : "warm";
  if (options_.precision != Precision::own) result.precision = name_of(options_.precision);
  result.sandboxed = options_.sandbox;
  result.timestamp = fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr)));
  return result;
}

std::string starter_for(const Path& path, const std::string& ending, const Options& options) {
  const TemporaryFolder folder(options.scratch);
  ProblemReader reader(options, false);
  const std::unique_ptr<Problem> problem = reader.open(path, folder.path());
  const std::optional<Target> language = target_of_solution("solution" + ending);
  if (!language && ending != ".py")
    throw InputError("a starter is a .py, .cpp, .cu or .cl file, not {}", quote(ending));
  if (!language && problem->kind == "KernelBench") {
    return "import torch\n\n\n# The problem's Model and constants are in scope. Parameters are "
           "copied by name.\n"
           "class ModelNew(Model):\n    def prepare(self):\n        \"\"\"Runs once, untimed, when "
           "the parameters are in place. It may pack them.\"\"\"\n\n"
           "    def forward(self, *inputs):\n        return super().forward(*inputs)\n";
  }
  if (!language && problem->kind == "SOL-ExecBench") return read_file(folder.path() / "problem.py");
  try {
    const Task task = problem->select(0, true);
    return language ? source_starter(task, *language) : python_starter(task);
  } catch (const Fault& fault) {
    throw InputError("{}", fault.what());
  }
}

ProblemResult unjudged(const Path& problem, Status status, const std::string& message) {
  return {.problem = problem, .name = problem.stem(), .status = status, .message = message};
}

}  // namespace sunward::suites
