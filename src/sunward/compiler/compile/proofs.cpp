#include "sunward/compiler/compile/proofs.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "sunward/compiler/prove/derive.h"
#include "sunward/core/base/parallel.h"
#include "sunward/core/base/topology.h"
#include "sunward/core/tile/parser.h"
#include "sunward/core/tile/printer.h"
#include "sunward/error.h"

namespace sunward {
namespace {

constexpr double kSecondsForEach = 10;
/// Once a model's proofs have taken this long, each of the rest gets only a short try.
constexpr std::chrono::seconds kTimeForAll{15};
constexpr double kSecondsWhenLate = 1;
/// A module is built once and has no other check, so each of its kernels gets this long.
constexpr double kSecondsIfPatient = 60;
/// A replay at full size seldom ends, and the judge has run these kernels already.
constexpr double kSecondsForReplay = 1;

using Code = std::shared_ptr<const CompiledKernel>;

Code annotated(const Problem& problem, const BuiltKernel& built) {
  ScheduledKernel scheduled = build_kernel(problem, built.schedule);
  scheduled.kernel.invariants = prove::derive_invariants(problem, scheduled);
  scheduled.kernel.schedule = built.schedule.knobs;
  auto code = std::make_shared<CompiledKernel>(*built.code);
  code->tile_text = tile::print_kernel(with_own_count_names(scheduled.kernel, problem.plan.graph));
  return code;
}

/// Paged attention on tensor cores. The solver would take half a minute to give up.
bool is_beyond_prover(const Problem& problem, const BuiltKernel& built) {
  return problem.group.family == Family::paged &&
         std::ranges::any_of(built.arguments,
                             [](const Argument& own) { return own.rounded_as.has_value(); });
}

/// Goes through the text, so that a line is a line of the artifact's file.
std::pair<Code, prove::CheckResult> prove_kernel(const Problem& problem, const BuiltKernel& built,
                                                 double seconds) {
  const Code code = annotated(problem, built);
  tile::Kernel kernel;
  try {
    kernel = tile::parse_kernel(code->tile_text);
  } catch (const InputError& error) {
    // Past a limit of the language, as one that stacks hundreds of tensors is.
    return {built.code, {.reason = error.what()}};
  }
  return {code, prove::check_kernel(kernel, seconds, kSecondsForReplay)};
}

}  // namespace

std::vector<std::optional<prove::CheckResult>> prove_build(
    const Compiler& compiler, Build& build, const std::function<bool()>& stop, bool is_patient,
    const std::optional<std::vector<size_t>>& only) {
  std::vector<std::vector<size_t>> tunables = steps_by_code(build);
  if (only)
    std::erase_if(tunables,
                  [&](const auto& steps) { return std::ranges::count(*only, steps[0]) == 0; });
  std::vector<std::optional<prove::CheckResult>> results(build.size());
  const auto late = std::chrono::steady_clock::now() + kTimeForAll;
  const auto caller = std::this_thread::get_id();
  std::atomic<bool> is_stopped = false;
  parallel_for(std::ssize(tunables), default_threads(), [&](int64_t tunable) {
    if (stop && std::this_thread::get_id() == caller && stop()) is_stopped = true;
    const size_t first = tunables[tunable][0];
    const BuiltKernel& built = build[first];
    if (built.code->source.library) return;
    Code code = built.code;
    std::optional<prove::CheckResult> result = built.edit;
    double seconds = std::chrono::steady_clock::now() < late ? kSecondsForEach : kSecondsWhenLate;
    if (is_patient) seconds = kSecondsIfPatient;
    if (is_beyond_prover(compiler.problem(first), built)) seconds = kSecondsWhenLate;
    if (!result && !is_stopped)
      std::tie(code, result) = prove_kernel(compiler.problem(first), built, seconds);
    for (const size_t step : tunables[tunable]) {
      build[step].code = code;
      results[step] = result;
    }
  });
  return results;
}

}  // namespace sunward
