#include "sunward/tuning/suites/scorer.h"

#include <fmt/format.h>

#include "sunward/analysis/measure/host_machine.h"
#include "sunward/analysis/measure/load.h"
#include "sunward/core/base/hash.h"
#include "sunward/core/base/topology.h"
#include "sunward/core/machine/machine_file.h"
#include "sunward/tuning/optimize/setup.h"
#include "sunward/tuning/suites/scores.h"

namespace sunward::suites {
namespace {

/// A traceback says most in its last line, and any other message in its first.
std::string gist_of(std::string_view message) {
  message = message.substr(0, message.find_last_not_of('\n') + 1);
  const bool is_traceback = message.find("Traceback") != std::string_view::npos;
  return std::string(is_traceback ? message.substr(message.rfind('\n') + 1)
                                  : message.substr(0, message.find('\n')));
}

/// The plain reference, as the workload's own contest timed it.
Yardstick own_baseline(const Problem& problem, const WorkloadResult& result) {
  const double seconds = result.baseline_seconds.value();
  return {result.bound_seconds.value(), seconds, problem.baseline_name, seconds,
          !result.conclusive};
}

}  // namespace

ContestRules rules_for(const Task& task, const Options& options) {
  return {.cold = options.cold,
          .seconds = options.seconds.value_or(ContestRules().seconds),
          .tolerance = tolerance_of(options.precision),
          .upstream = task.upstream,
          .after_turn = [&options] {
            if (options.should_stop()) throw Interrupted("interrupted");
          }};
}

Scorer::Scorer(const Options& options) : options_(options), machine_(options.machine) {
  if (is_device(options.target)) {
    const bool tf32 = options.target == Target::cuda && options.precision != Precision::own;
    const Setup setup = make_setup({.target = options.target, .tf32 = tf32}, options.threads);
    machine_name_ = setup.name;
    if (!machine_) machine_ = setup.machine;
  } else {
    machine_name_ = host_topology().cpu_name;
    may_probe_again_ = !machine_;
    if (!machine_) machine_ = host_machine(options.threads);
  }
  baselines_.emplace(options.baseline_file, machine_name_);
}

void Scorer::score(Problem& problem, const Task& task, WorkloadResult& result) {
  if (!machine_ || result.timing != "measured") {
    result.no_score = machine_ ? "the device is emulated"
                               : "the device's ceilings are unknown; give them with --machine";
    return;
  }
  const std::optional<Graph> graph = graph_of(problem, result);
  const auto limits = [&] {
    return time_limits(graph ? &*graph : nullptr, task.reference->signature(),
                       in_precision(*machine_, options_.precision), options_.cold, result.batch,
                       {.is_problem = problem.kind == "SOL-ExecBench"});
  };
  const double seconds = result.seconds.value();
  // The ceilings may have been measured while the machine was busy.
  if (seconds < limits().bound && std::exchange(may_probe_again_, false))
    machine_ = probe_machine(options_.threads);
  const auto [bound, floor, work, peak_flops] = limits();
  if (graph) {
    result.flops = work.flops();
    result.bytes = work.bytes();
    result.peak_flops_per_second = peak_flops;
    result.peak_bytes_per_second = machine_->memories.back().bytes_per_second;
  }
  result.bound_seconds = bound;
  if (result.has_label("degenerate")) {
    result.no_score = "the problem's outputs do not depend on its inputs";
  } else if (seconds < floor) {
    result.labels.emplace_back("impossible");
    result.no_score = fmt::format(
        "moving the inputs and outputs alone takes {:.3g} s on this machine, which is {:.1f} times "
        "as long",
        floor, floor / seconds);
  } else {
    if (seconds < bound && graph) result.labels.emplace_back("less_work");
    result.share_of_bound = bound / seconds;
    const Yardstick yardstick = yardstick_for(problem, task, result);
    result.sol_score =
        seconds < bound ? 1 : sol_score(seconds, yardstick.seconds, yardstick.bound_seconds);
    result.score_baseline = yardstick.baseline;
    result.score_baseline_seconds = yardstick.seconds;
    result.score_bound_seconds = yardstick.bound_seconds;
  }
}

std::optional<Graph> Scorer::graph_of(Problem& problem, WorkloadResult& result) const {
  options_.progress("counting the work");
  try {
    return problem.graph(false).graph;
  } catch (const InputError& error) {
    result.labels.emplace_back("traffic_bound");
    result.warnings.push_back(
        "the bound is only that of moving every array once, since the reference cannot be "
        "counted: " +
        gist_of(error.what()));
    return std::nullopt;
  }
}

Yardstick Scorer::yardstick_for(Problem& problem, const Task& task, WorkloadResult& result) const {
  const std::string about = fmt::format(
      "{}, {}, {}, {} threads, {}{}{} {}", problem.name, result.name, name_of(options_.target),
      options_.threads, options_.cold ? "cold" : "warm", options_.eval ? ", eval " : " ",
      name_of(options_.precision), fmt::join(options_.settings, " "));
  const std::string key = fingerprint(about + problem.identity + result.definition +
                                      (options_.machine ? machine_text(*options_.machine) : ""));
  const bool is_busy = is_under_load(options_.threads);
  const std::optional<Yardstick> stored = baselines_->find(key);
  const Evidence evidence{result.bound_seconds.value(),
                          options_.baseline.empty() ? result.baseline_seconds : std::nullopt,
                          result.conclusive && !is_busy};
  const std::optional<std::string> doubt = stored ? doubt_about(*stored, evidence) : std::nullopt;
  const bool may_store = problem.kind == "graph" || options_.compile;
  Yardstick yardstick = stored && !doubt ? *stored : measure(problem, task, result);
  if (!stored || doubt) {
    yardstick.is_provisional |= is_busy;
    if (may_store) yardstick = baselines_->add(key, about, yardstick, doubt.has_value());
  }
  if (doubt) {
    result.warnings.push_back(fmt::format("the stored baseline was {}, since {}",
                                          may_store ? "replaced" : "not used", *doubt));
  }
  if (is_busy) {
    result.warnings.push_back(
        fmt::format("other work was using the cores, so the times may be too long{}",
                    yardstick.is_provisional ? "; a quiet run will time the baseline again" : ""));
  }
  return yardstick;
}

Yardstick Scorer::measure(Problem& problem, const Task& task, WorkloadResult& result) const {
  if (options_.baseline.empty() && (problem.kind == "graph" || !options_.compile))
    return own_baseline(problem, result);
  Yardstick raced = race_the_peers(problem, task, result);
  raced.is_provisional |= is_under_load(options_.threads);
  return raced;
}

/// The reference, compiled if that is wanted, against itself as it is.
Yardstick Scorer::race_the_peers(Problem& problem, const Task& task, WorkloadResult& result) const {
  ContestRules rules = rules_for(task, options_);
  rules.looks_for_trouble = false;
  const auto race = [&](bool compiled) {
    const SharedFile file;
    Contestant peer(problem.baseline_entry(), kTrustedLimits, file);
    Contestant plain(problem.baseline_entry(), kTrustedLimits, file);
    return hold_contest(*task.reference, {peer, problem.baseline_recipe(task, compiled)},
                        {plain, problem.baseline_recipe(task, false)}, file, rules);
  };
  const bool compiled = options_.compile && problem.kind != "graph";
  options_.progress(compiled ? "timing torch.compile, once for this machine"
                             : "timing the reference");
  Outcome outcome = race(compiled);
  const auto yardstick = [&](double seconds, const std::string& name) {
    return Yardstick{result.bound_seconds.value(), seconds, name, outcome.times->baseline_seconds,
                     !outcome.times->is_conclusive};
  };
  if (compiled && outcome.times && outcome.times->speedup.median > 1)
    return yardstick(outcome.times->seconds, "torch.compile");
  if (compiled && !outcome.times) {
    result.warnings.push_back("the score leaves out torch.compile, which failed: " +
                              outcome.message.substr(outcome.message.rfind('\n') + 1));
    if (options_.baseline.empty()) return own_baseline(problem, result);
    outcome = race(false);
  }
  if (!outcome.times) throw Fault(Status::invalid_reference, "baseline", outcome.message);
  return yardstick(outcome.times->baseline_seconds, problem.baseline_name);
}

}  // namespace sunward::suites
