#include <fmt/format.h>

#include <algorithm>

#include "sunward/analysis/profile/rules.h"
#include "sunward/core/base/units.h"

namespace sunward::profile {
namespace {

using enum Reading;

/// The instructions for each byte of main memory, beside what the GPU can issue for one.
std::string balance_text(const Observation& kernel) {
  const double bytes = kernel[dram_bytes].value_or(0);
  const double issue = kernel[issue_share].value_or(0);
  if (!kernel[instructions] || bytes == 0 || issue == 0 || !kernel[dram_share]) return "";
  const double ratio = kernel.readings.at(instructions) / bytes;
  return fmt::format("; {:.2g} warp instructions for each byte, where the GPU's balance is {:.2g}",
                     ratio, ratio * kernel.readings.at(dram_share) / issue);
}

std::string shares_text(const Observation& kernel) {
  std::string text;
  for (const auto& [reading, name] : {std::pair{dram_share, "DRAM"},
                                      {memory_share, "the busiest memory unit"},
                                      {compute_share, "the busiest part of an SM"},
                                      {pipe_share, "the float pipes"},
                                      {issue_share, "issue"}}) {
    if (const auto share = kernel[reading])
      text += fmt::format("{} {} {}", text.empty() ? "of their peaks," : ",", name,
                          share_text(*share, 1));
  }
  return text;
}

/// Why a kernel that saturates main memory moves more than it has to, if it does.
std::string excess_text(const Observation& kernel) {
  if (const auto use = kernel[sector_use]; use && *use > 0 && *use < 0.5)
    return fmt::format("its loads use {} of what they fetch", share_text(*use, 1));
  const double needed = kernel.demand.value_or(Demand()).work.bytes();
  const double moved = kernel[dram_bytes].value_or(0);
  if (needed == 0 || moved < 3 * needed) return "";
  return fmt::format("it moves {:.1f} times the bytes of its tensors", moved / needed);
}

Finding idle_gpu(const Observation& kernel, const Surroundings& run, const std::string& shares) {
  const double count = kernel[units].value_or(run.machine ? run.machine->threads : 0);
  if (const double each = kernel.seconds / kernel.calls; each < 2 * run.dispatch_seconds)
    return {Cause::launch_overhead,
            fmt::format("a launch takes only {}; {}", seconds_text(each), shares)};
  if (const auto blocks = kernel[tasks]; blocks && *blocks < count)
    return {Cause::parallelism,
            fmt::format("{:.0f} blocks for {:.0f} SMs; {}", *blocks, count, shares)};
  const auto warps = kernel[occupancy];
  return {Cause::latency,
          fmt::format("no counted unit is busy{}; {}",
                      warps ? ", and occupancy is " + share_text(*warps, 1) : "", shares)};
}

}  // namespace

Finding from_gpu_counters(const Observation& kernel, const Surroundings& run) {
  const std::string shares = shares_text(kernel);
  if (kernel.habits.only_copies) return {Cause::layout_copies, "it only copies; " + shares};
  const double dram = kernel[dram_share].value_or(0);
  const double memory = kernel[memory_share].value_or(0);
  const double compute = kernel[compute_share].value_or(0);
  const double issue = kernel[issue_share].value_or(0);
  // The busiest part of an SM may be its issue slots, or the unit that it shares with memory.
  const double pipes =
      kernel[pipe_share].value_or(compute > 1.1 * std::max(issue, memory) ? compute : 0);
  const double most = std::max({dram, memory, pipes, issue});
  if (most < kBusy) return idle_gpu(kernel, run, shares);
  const auto leads = [&](double share) { return share >= kBusy && share >= 0.8 * most; };
  if (leads(pipes)) return {Cause::arithmetic, shares};
  if (leads(dram) || (!kernel[dram_share] && leads(memory))) {
    const std::string excess = excess_text(kernel);
    return excess.empty() ? Finding{Cause::memory_bandwidth, shares}
                          : Finding{Cause::cache_misuse, excess + "; " + shares};
  }
  if (leads(issue)) return {Cause::instruction_issue, shares + balance_text(kernel)};
  return {Cause::cache_misuse, "it saturates a cache, and not main memory; " + shares};
}

Finding from_cpu_counters(const Observation& program, const Surroundings& run) {
  const std::optional<double> busy = program[busy_seconds];
  const double cpus = busy.value_or(0) / program.seconds;
  const int threads = run.machine ? run.machine->threads : 1;
  const std::string usage = fmt::format("it keeps {:.2f} of {} CPUs busy", cpus, threads);
  if (busy && cpus < 0.5) return {Cause::latency, usage + ", so it mostly waits"};
  const bool is_narrow = busy && cpus < 0.6 * threads;
  const double count = program[instructions].value_or(0);
  if (count == 0 || program[cycles].value_or(0) == 0)
    return {is_narrow ? Cause::parallelism : Cause::unknown,
            usage + "; no instructions were counted"};

  const double per_cycle = count / program.readings.at(cycles);
  const double misses = program[cache_misses].value_or(0);
  std::string counts = fmt::format("{:.2f} instructions a cycle", per_cycle);
  if (misses > 0)
    counts +=
        fmt::format(", and {:.3g} misses of the last cache in a thousand", 1000 * misses / count);
  const double rate = 64 * misses / program.seconds;
  if (run.machine && rate > 0.4 * run.machine->memories.back().bytes_per_second)
    return {Cause::memory_bandwidth,
            fmt::format("its misses bring {}; {}", metric_text(rate, "B/s"), counts)};
  if (misses > 0.01 * count && per_cycle < 1) return {Cause::cache_misuse, counts};
  if (per_cycle < 1) return {Cause::latency, counts};
  return is_narrow ? Finding{Cause::parallelism, usage + "; " + counts}
                   : Finding{Cause::instruction_issue, counts};
}

}  // namespace sunward::profile
