#include "sunward/analysis/profile/profile.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "sunward/analysis/bound/resources.h"
#include "sunward/core/base/file_ending.h"
#include "sunward/core/base/units.h"
#include "sunward/core/machine/catalogue.h"

namespace sunward::profile {
namespace {

using enum Reading;

double total_seconds(const std::vector<Observation>& kernels) {
  return std::transform_reduce(kernels.begin(), kernels.end(), 0.0, std::plus{},
                               [](const Observation& kernel) { return kernel.seconds; });
}

/// Counters know what a kernel did, and not what it had to do.
void bound_by_counters(const Observation& kernel, Row& row) {
  const std::optional<double> memory =
      kernel[dram_share] ? kernel[dram_share] : kernel[memory_share];
  const std::optional<double> pipes =
      kernel[pipe_share] ? kernel[pipe_share] : kernel[compute_share];
  if (!memory && !pipes) return;
  row.bound_seconds = kernel.seconds * std::min(std::max(memory, pipes).value_or(0), 1.0);
  row.limit = memory > pipes ? "DRAM" : "arithmetic";
}

Row row_of(const Observation& kernel, const Surroundings& run, CacheState cache) {
  Row row{kernel.name, kernel.operation, kernel.layers, std::llround(kernel.calls), kernel.seconds};
  row.finding = diagnose(kernel, run);
  row.source = kernel.source;
  if (kernel.demand) row.work = kernel.demand->work;
  if (kernel.demand && run.machine) {
    const KernelBound bound = bound_in_state(*kernel.demand, *run.machine, cache);
    row.bound_seconds = bound.seconds;
    row.limit = bound.limit;
  } else {
    bound_by_counters(kernel, row);
  }
  return row;
}

void add_call(const Row& call, Row& row) {
  row.calls += call.calls;
  row.seconds += call.seconds;
  if (row.bound_seconds) *row.bound_seconds += call.bound_seconds.value_or(0);
  if (row.work && call.work) *row.work += *call.work;
}

void sort_by_loss(std::vector<Row>& rows) {
  std::ranges::stable_sort(rows, std::greater{}, &Row::lost_seconds);
}

std::vector<Row> rows_by_name(std::vector<Row> calls) {
  sort_by_loss(calls);
  std::vector<Row> rows;
  std::map<std::string, size_t> places;
  for (const Row& call : calls) {
    const auto [place, is_new] = places.try_emplace(call.name, rows.size());
    is_new ? rows.push_back(call) : add_call(call, rows[place->second]);
  }
  sort_by_loss(rows);
  return rows;
}

Row between_kernels(double seconds, size_t count, bool has_bounds) {
  return {.name = "(between kernels)",
          .seconds = seconds,
          .bound_seconds = has_bounds ? std::optional(0.0) : std::nullopt,
          .limit = "none",
          .finding = {Cause::launch_overhead,
                      fmt::format("the run takes {} more than its {}", seconds_text(seconds),
                                  count_text(static_cast<int64_t>(count), "kernel")),
                      std::string(advice_for(Cause::launch_overhead))}};
}

DType main_type_of(const std::vector<Observation>& kernels) {
  bound::LeastByType least;
  for (const Observation& kernel : kernels) {
    for (const auto& [type, own] : kernel.demand.value_or(Demand()).least) least[type] += own;
  }
  return bound::main_type(least);
}

/// A counter's amount over its share of the peak is the peak, at the clocks of that run.
Ceilings ceilings_of(const Profile& profile, const std::vector<Observation>& kernels) {
  Ceilings ceilings;
  if (const auto& machine = profile.machine) {
    const Engine& engine = machine->engines.at(0);
    return {machine->memories.back().bytes_per_second,
            bound::peak_flops(*machine, profile.main_type),
            engine.instructions_per_second * engine.count};
  }
  const Observation& longest = *std::ranges::max_element(kernels, {}, &Observation::seconds);
  const auto peak = [&](Reading amount, Reading share) {
    const double busy = longest.seconds * longest[share].value_or(0);
    return busy > 0 ? longest[amount].value_or(0) / busy : 0;
  };
  ceilings.bytes_per_second = peak(dram_bytes, dram_share);
  ceilings.instructions_per_second = peak(instructions, issue_share);
  return ceilings;
}

std::string method_note(const Recording& recording, bool has_counters) {
  if (has_counters) return "The causes are from hardware counters, where a kernel has them.";
  const auto any_has = [&](Reading reading) {
    return std::ranges::any_of(recording.kernels,
                               [&](const Observation& own) { return bool(own[reading]); });
  };
  return fmt::format(
      "There were no hardware counters, so the causes are inferred from counts of work{}{}{}.",
      any_has(counted_instructions) ? ", the compiled code" : "",
      any_has(alone_seconds) ? ", a run on one thread" : "",
      any_has(retained_seconds) ? ", a run with a retained heap" : "");
}

void add_whole_bound(const std::optional<KernelBound>& whole, Profile& profile) {
  if (whole) {
    profile.bound_seconds = whole->seconds;
    profile.limit = whole->limit;
    return;
  }
  double unbounded = 0;
  for (const Row& row : profile.rows) {
    if (row.bound_seconds)
      profile.bound_seconds = profile.bound_seconds.value_or(0) + *row.bound_seconds;
    if (!row.bound_seconds) unbounded += row.seconds;
  }
  if (!profile.bound_seconds) return;
  profile.limit = "the kernels' own";
  profile.notes.emplace_back(
      profile.has_counters
          ? "Without a model, a kernel's bound is the time that DRAM or the SMs were busy: what it "
            "did, and not what it had to do."
          : "Without a model, the bounds are estimated from the shapes in the trace.");
  if (unbounded > 0)
    profile.notes.push_back(
        fmt::format("Kernels with {} of the time have no bound, and count as 0.",
                    share_text(unbounded, profile.seconds)));
}

}  // namespace

std::pair<Cause, double> Profile::main_cause() const {
  std::map<Cause, double> lost{{Cause::unknown, 0}};
  for (const Row& row : rows) lost[row.finding.cause] += row.lost_seconds();
  return *std::ranges::max_element(lost, {}, [](const auto& part) { return part.second; });
}

KernelBound bound_in_state(Demand demand, const Machine& machine, CacheState cache) {
  if (cache == CacheState::warm)
    demand.traffic.other_reads += std::exchange(demand.traffic.uncached_reads, 0);
  return bound_of(demand, machine);
}

Profile make_profile(const Recording& recording, const std::optional<Machine>& machine,
                     const std::optional<KernelBound>& whole, CacheState cache) {
  const std::vector<Observation>& kernels = recording.kernels;
  const Surroundings run{machine, recording.dispatch_seconds,
                         whole ? static_cast<double>(whole->work.bytes_read) : 0, recording.on_gpu,
                         recording.availability};
  Profile profile{.machine_name = !recording.device.empty() ? recording.device
                                  : machine                 ? machine->name
                                                            : "",
                  .machine = machine,
                  .main_type = main_type_of(kernels),
                  .seconds = recording.seconds.value_or(total_seconds(kernels))};
  std::vector<Row> calls;
  for (const Observation& kernel : kernels) {
    calls.push_back(row_of(kernel, run, cache));
    profile.has_counters |=
        kernel[cycles] || kernel[dram_share] || kernel[compute_share] || kernel[pipe_share];
  }
  if (const double gap = std::min(profile.seconds, recording.profiled_seconds.value_or(INFINITY)) -
                         total_seconds(kernels);
      gap > 0.02 * profile.seconds && recording.tool != Tool::sunward)
    calls.push_back(between_kernels(gap, kernels.size(), whole.has_value()));
  profile.rows = rows_by_name(std::move(calls));
  if (!kernels.empty()) profile.ceilings = ceilings_of(profile, kernels);
  profile.notes.push_back(method_note(recording, profile.has_counters));
  if (!recording.seconds && recording.tool == Tool::pytorch && recording.runs == 0)
    profile.notes.emplace_back(
        "The trace marks no steps, so the time is the sum of all its kernels, warm-up included, "
        "without the gaps.");
  if (recording.availability < 0.75) {
    profile.notes.push_back(
        fmt::format("The machine was busy, and gave {} of its arithmetic just then. The causes "
                    "allow for that, but are less sure.",
                    share_text(recording.availability, 1)));
  }
  add_whole_bound(whole, profile);
  return profile;
}

std::optional<Machine> machine_for_device(const std::string& device) {
  std::string words = " " + lower_case(device) + " ";
  std::ranges::replace(words, '-', ' ');
  for (const std::string& name : catalogue_names()) {
    std::string wanted = name.substr(0, name.rfind("-sxm"));
    std::ranges::replace(wanted, '-', ' ');
    if (words.find(" " + wanted + " ") != std::string::npos) return catalogue_machine(name);
  }
  return std::nullopt;
}

}  // namespace sunward::profile
