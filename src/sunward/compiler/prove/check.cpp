#include "sunward/compiler/prove/check.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "sunward/compiler/lower/lockstep.h"
#include "sunward/compiler/prove/access_patterns.h"
#include "sunward/compiler/prove/assertions.h"
#include "sunward/compiler/prove/replay.h"
#include "sunward/compiler/prove/safety.h"

namespace sunward::prove {
namespace {

using Clock = std::chrono::steady_clock;

/// The rest of the time is kept for a replay, which can refute what the prover is stuck on.
constexpr double kShareForProof = 0.7;

int count_assertions(const tile::Kernel& kernel) {
  size_t count = kernel.invariants.meetings.size();
  for (const tile::Result& result : kernel.invariants.results) count += result.assertions.size();
  tile::for_each_operation(kernel.body,
                           [&](const tile::Operation& own) { count += own.assertions.size(); });
  return static_cast<int>(count);
}

/// Each step counts on those before it.
void prove(const Sites& sites, int64_t threads, Deadline deadline) {
  Prover prover(deadline);
  prove_bounds(sites, prover);
  prove_convergence(sites, prover, threads);
  prove_no_races(sites, prover);
  ReachingWrites writes(sites, prover);
  writes.prove_initialised();
  prove_assertions(sites, writes, prover);
}

struct Failure {
  std::string reason;
  Suspect suspect;
};

std::optional<Failure> try_to_prove(const tile::Kernel& kernel, Deadline deadline) {
  const tile::Kernel together = tile::lockstep(kernel);
  Indices task;
  try {
    const Sites sites = find_sites(together, kernel.threads);
    task = sites.task;
    prove(sites, kernel.threads, deadline);
    return std::nullopt;
  } catch (const Doubt& doubt) {
    const std::string place = doubt.line > 0 ? fmt::format("line {}: ", doubt.line) : "";
    return Failure{fmt::format("{}no proof was found that {}", place, doubt.claim),
                   {doubt.suspect, task}};
  } catch (const TimeIsUp&) {
    return Failure{"time ran out before there was a proof"};
  } catch (const InputError& error) {  // The index algebra has limits.
    return Failure{fmt::format("no proof was found, since {}", error.what())};
  }
}

}  // namespace

std::string_view name_of(Verdict verdict) {
  return std::array{"proved", "refuted", "unknown"}.at(static_cast<size_t>(verdict));
}

std::string_view name_of(Property property) {
  return std::array{"bounds",  "read_before_write", "race",
                    "barrier", "unwritten_output",  "assertion"}
      .at(static_cast<size_t>(property));
}

std::string Counterexample::place() const {
  std::vector<std::string> parts;
  for (const auto& [name, value] : sizes) parts.push_back(fmt::format("{} = {}", name, value));
  if (thread) parts.push_back(fmt::format("thread {}", *thread));
  for (const auto& [name, value] : iteration) parts.push_back(fmt::format("{} = {}", name, value));
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string Counterexample::text(const Path& file) const {
  std::string all = printable(file.string()) + (line > 0 ? fmt::format(":{}", line) : "");
  all += ": " + printable(message);
  if (const std::string at = place(); !at.empty()) all += ", at " + at;
  return expected.empty() ? all : fmt::format("{}: expected {}, found {}", all, expected, found);
}

CheckResult check_unless_refuted(const tile::Kernel& kernel, const Path& file) {
  CheckResult result = check_kernel(kernel, kDefaultSeconds);
  if (result.counterexample) throw VerificationError("{}", result.counterexample->text(file));
  return result;
}

CheckResult check_kernel(const tile::Kernel& kernel, double seconds) {
  return check_kernel(kernel, seconds, seconds);
}

CheckResult check_kernel(const tile::Kernel& kernel, double seconds, double seconds_for_replay) {
  const Clock::time_point start = Clock::now();
  const auto after = [&](double share) {
    return start + std::chrono::duration_cast<Clock::duration>(
                       std::chrono::duration<double>(seconds * share));
  };
  CheckResult result{.verdict = Verdict::proved, .assertions = count_assertions(kernel)};
  if (const std::optional<Failure> failure = try_to_prove(kernel, after(kShareForProof))) {
    const Clock::time_point end =
        std::min(after(1), after(seconds_for_replay / seconds) + (Clock::now() - start));
    auto [counterexample, obstacle] = replay(kernel, failure->suspect, end);
    result.verdict = counterexample ? Verdict::refuted : Verdict::unknown;
    result.counterexample = std::move(counterexample);
    if (!result.counterexample) {
      result.reason = failure->reason + (obstacle.empty() ? "; a replay found nothing wrong"
                                                          : "; a replay ended early: " + obstacle);
    }
  }
  result.warnings = find_slow_accesses(kernel);
  result.seconds = std::chrono::duration<double>(Clock::now() - start).count();
  return result;
}

}  // namespace sunward::prove
