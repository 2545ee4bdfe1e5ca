#include <algorithm>
#include <cmath>

#include "sunward/app/cli/commands.h"
#include "sunward/app/cli/console.h"
#include "sunward/app/cli/stop_signals.h"
#include "sunward/app/report/json.h"
#include "sunward/app/report/views.h"
#include "sunward/compiler/compile/workload.h"
#include "sunward/core/base/file_ending.h"
#include "sunward/core/graph/passes.h"
#include "sunward/tuning/suites/bench.h"
#include "sunward/tuning/suites/solution.h"
#include "sunward/tuning/suites/suite.h"

namespace sunward::cli {
namespace {

suites::Precision precision_named(const std::string& name) {
  using enum suites::Precision;
  for (const suites::Precision precision : {own, tf32, fp16, bf16}) {
    if (name == name_of(precision)) return precision;
  }
  throw InputError("the precision must be tf32, fp16 or bf16, not {}", quote(name));
}

void require(bool holds, std::string_view complaint) {
  if (!holds) throw InputError("{}", complaint);
}

void check_bench_flags(const BenchCommand& command, Target target) {
  const int sources = int{!command.solution.empty()} + int{command.optimize.has_value()};
  const auto is_time = [](double seconds) { return std::isfinite(seconds) && seconds >= 0; };
  require(command.init ? !command.optimize : sources == 1,
          "give one of --solution, --optimize and --init");
  require(is_time(command.seconds.value_or(0)) && is_time(command.optimize.value_or(0)),
          "a time must be 0 or more seconds");
  require(is_time(command.timeout) && command.timeout > 0, "the timeout must be over 0 seconds");
  require(command.memory >= 0 && command.memory < 1e6, "the memory must be a number of GiB");
  require(target != Target::rvv, "solutions for rvv cannot be judged; use cpu, cuda or opencl");
  require(!command.lock_clocks || (target == Target::cuda && *command.lock_clocks > 0),
          "--lock-clocks takes a number of MHz, and is for the target cuda");
  const bool is_suite = suites::is_suite(command.model.file);
  require(command.ray.empty() || is_suite, "--ray is for a folder of problems");
  require(command.baseline.empty() || !is_suite, "--baseline is for one problem");
  require(!command.init || !is_suite, "--init is for one problem");
}

/// A size that has a range takes its typical value.
suites::GraphModel load_graph_model(const ModelFlags& flags, const Path& file) {
  ModelRequest request = request_from(flags);
  request.file = file;
  LoadedModel model = load_model(request, Purpose::reference);
  require(model.graph.flow.empty(),
          "a problem cannot have sizes, branches or loops that its data decides");
  const Dims sizes = sizes_of_given(model.graph, model.inputs);
  std::map<std::string, int64_t> named;
  for (size_t i = 0; i < sizes.size(); ++i) named[model.graph.symbols[i].name] = sizes[i];
  return {specialize(std::move(model.graph), named), std::move(model.inputs)};
}

suites::Options bench_options(const BenchCommand& command) {
  const Target implied = command.init
                             ? Target::cpu
                             : suites::target_of_solution(command.solution).value_or(Target::cpu);
  suites::Options options{.target = command.target.empty() ? implied : find_target(command.target)};
  check_bench_flags(command, options.target);
  options.threads = threads_or_default(command.threads);
  options.cold = cache_state(command.cache) == CacheState::cold;
  options.seconds = command.seconds;
  options.precision = precision_named(command.precision);
  options.limits = {.seconds = command.timeout,
                    .memory_bytes = std::llround(std::ldexp(command.memory, 30))};
  options.sandbox = !command.no_sandbox;
  options.settings = command.model.settings;
  options.eval = command.model.eval;
  options.workload = command.workload;
  options.load_graph = std::bind_front(load_graph_model, command.model);
  options.has_graph_flags = !command.model.dims.empty() || !command.model.inputs.empty();
  options.optimize = command.optimize;
  options.baseline = command.baseline;
  options.baseline_file = command.baselines;
  options.compile = !command.no_compile;
  if (command.machine != "host") options.machine = find_machine(command.machine, {}).machine;
  options.lock_megahertz = command.lock_clocks;
  return options;
}

/// The options that each problem of a suite is judged with.
std::vector<std::string> job_flags(const BenchCommand& command) {
  std::vector<std::string> flags;
  const auto add = [&](std::string_view flag, const auto& value, bool is_given = true) {
    if (is_given) flags.push_back(fmt::format("--{}={}", flag, value));
  };
  add("target", command.target, !command.target.empty());
  add("threads", command.threads.value_or(0), command.threads.has_value());
  add("cache", command.cache);
  add("seconds", command.seconds.value_or(0), command.seconds.has_value());
  add("timeout", command.timeout);
  add("memory", command.memory);
  add("precision", command.precision, !command.precision.empty());
  add("workload", command.workload, !command.workload.empty());
  add("optimize", command.optimize.value_or(0), command.optimize.has_value());
  add("lock-clocks", command.lock_clocks.value_or(0), command.lock_clocks.has_value());
  add("machine", command.machine);
  add("baselines", command.baselines, !command.baselines.empty());
  for (const std::string& setting : command.model.settings) add("set", setting);
  for (const std::string& dim : command.model.dims) add("dim", dim);
  if (command.model.eval) flags.emplace_back("--eval");
  if (command.no_sandbox) flags.emplace_back("--no-sandbox");
  if (command.no_compile) flags.emplace_back("--no-compile");
  return flags;
}

std::string write_starter(const BenchCommand& command, const suites::Options& options) {
  const Path file = command.solution.empty() ? "solution.py" : command.solution;
  if (std::filesystem::exists(file))
    throw InputError("{} exists; name a new file with --solution", quote(file.string()));
  write_file(file, suites::starter_for(command.model.file, ending_of(file), options));
  return command.json ? json_text_of_starter(file)
                      : fmt::format("wrote {}\n", printable(file.string()));
}

void write_files(const BenchCommand& command, const std::vector<suites::ProblemResult>& results) {
  std::string lines;
  for (const suites::ProblemResult& result : results) lines += trace_lines(result);
  if (!command.trace.empty()) write_file(command.trace, lines);
  if (!command.exports.any()) return;
  Page page = page_of(results, command.model.file);
  if (std::filesystem::is_regular_file(command.solution))
    page.sources.emplace_back(printable(command.solution), suites::read_source(command.solution));
  command.exports.write(page);
}

Answer judge_suite(const BenchCommand& command, const suites::Options& options) {
  const suites::SuitePlan plan{suites::find_jobs(command.model.file, command.solution),
                               job_flags(command), command.ray};
  const std::vector<suites::ProblemResult> results = run_suite(plan, options);
  write_files(command, results);
  return {command.json ? json_text(results) : terminal_text(results),
          summarize(results).failed > 0 ? kWrongResult : kDone};
}

Answer judge_one(const BenchCommand& command, const suites::Options& options) {
  const suites::ProblemResult result =
      suites::Bench(options, false).judge(command.model.file, command.solution);
  write_files(command, {result});
  const ExitStatus failure =
      result.status == Status::invalid_reference ? kUnusableInput : kWrongResult;
  return {command.json ? json_text(result) : terminal_text(result),
          result.status == Status::passed ? kDone : failure};
}

}  // namespace

Answer execute(const BenchCommand& command) {
  suites::Options options = bench_options(command);
  // Before hours of judging, not after.
  command.exports.check({command.trace});
  if (!command.trace.empty())
    TemporaryFolder(std::filesystem::absolute(command.trace).parent_path());
  block_stop_signals();
  const TemporaryFolder scratch;
  const StopSignals signals(scratch.path(), "stopping after this call");
  const Progress progress;
  options.scratch = scratch.path();
  options.progress = [&](const std::string& step) { progress.show(step); };
  options.should_stop = [&] { return signals.received(); };
  if (command.init) return {write_starter(command, options)};
  return suites::is_suite(command.model.file) ? judge_suite(command, options)
                                              : judge_one(command, options);
}

}  // namespace sunward::cli
