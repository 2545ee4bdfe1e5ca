#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <span>

#include "sunward/analysis/bound/resources.h"
#include "sunward/analysis/profile/artifact_work.h"
#include "sunward/app/report/views.h"
#include "sunward/core/base/units.h"

namespace sunward {
namespace {

std::string time_text(const OptimizeResult& result) {
  if (!result.seconds) return fmt::format("unknown: this machine cannot run {}", result.isa);
  const std::string device = printable(result.device);
  const std::string where = is_device(result.target) ? device
                                                     : count_text(result.threads, "thread") +
                                                           (device.empty() ? "" : " of " + device);
  return fmt::format("{} {}, {} {} with {}", seconds_text(*result.seconds), result.timing,
                     result.timing == "modelled" ? "for" : "on", where, result.isa);
}

std::string bound_text(const OptimizeResult& result, double bound) {
  std::string text = fmt::format("{} (limit: {})", seconds_text(bound), printable(result.limit));
  if (const double direct = result.direct_bound_seconds.value_or(0); direct > bound) {
    text += fmt::format("; {} without Winograd convolution", seconds_text(direct));
  }
  return text;
}

std::string speed_text(const OptimizeResult& result, double seconds, double bound) {
  const std::string of_bound = share_text(bound, seconds) + " of the bound" +
                               (result.timing == "measured" ? "" : ", " + result.timing);
  if (!result.live_bound_seconds) return of_bound;
  return fmt::format("{}, and {} of what the machine gave just then", of_bound,
                     share_text(*result.live_bound_seconds, seconds));
}

std::string verification_text(const OptimizeResult& result) {
  if (!result.verified)
    return "no: it was only compiled, and has never run (" + result.not_run + ")";
  const std::string oracles =
      fmt::format("against the {}", fmt::join(result.verified_against, " and "));
  if (result.precision && result.precision_error) {
    return fmt::format("{}, with {} weights, which change an output by {:.1e} of its largest value",
                       oracles, numpy_name_of(*result.precision), *result.precision_error);
  }
  return result.framework_error ? fmt::format("{} (error {:.1e})", oracles, *result.framework_error)
                                : oracles;
}

std::string tuning_text(const OptimizeResult& result) {
  const char* ending = result.interrupted ? ", until interrupted" : "";
  if (result.trials + result.recalled == 0) return fmt::format("none{}", ending);
  const std::string gain =
      result.kept + result.recalled > 0
          ? fmt::format("{:.2f}x the default schedules' speed{}", result.tuning_speedup,
                        result.timing == "measured" ? "" : ", " + result.timing)
          : "the default schedules were not beaten";
  const std::string recalled =
      result.recalled > 0 ? fmt::format("recalled {} and ", count_text(result.recalled, "schedule"))
                          : "";
  const std::string written =
      result.llm ? fmt::format("; {} made {} of the trials and {} of the gains",
                               printable(result.llm->model), result.llm->trials, result.llm->kept)
                 : "";
  return fmt::format("{}; {}kept {} of {} in {}{}{}", gain, recalled, result.kept,
                     count_text(result.trials, "trial"), seconds_text(result.tuning_seconds),
                     ending, written);
}

double waste_of(const KernelReport& kernel) {
  return kernel.seconds ? *kernel.seconds - kernel.bound_seconds.value_or(0) : 0;
}

/// Each counts once, however many steps run it.
std::vector<Fact> proofs_and_edits(const OptimizeResult& result) {
  std::map<std::string, const KernelReport*> by_file;
  for (const KernelReport& kernel : result.kernels) by_file.emplace(kernel.file, &kernel);
  int64_t proved = 0;
  std::vector<Fact> facts;
  for (const auto& [file, kernel] : by_file) {
    proved += kernel->verdict == "proved" ? 1 : 0;
    if (!kernel->is_edited) continue;
    const std::optional<double> ratio = kernel->edit_speedup;
    facts.push_back(
        {"Edited",
         file + (ratio ? fmt::format(": {:.2f}x the generated kernel's speed", *ratio) : "")});
  }
  facts.insert(facts.begin(),
               {"Proved", fmt::format("the data flow of {} of {}", proved,
                                      count_text(std::ssize(by_file), "distinct kernel"))});
  return facts;
}

std::vector<Fact> verdict_of(const OptimizeReport& report) {
  const OptimizeResult& result = report.result;
  std::vector<Fact> facts{{"Time", time_text(result)}};
  for (const auto& [name, size] : result.sizes)
    facts.push_back({"Timed at", fmt::format("{} = {}", printable(name), size)});
  if (const auto bound = result.bound_seconds) {
    facts.push_back({"Bound", bound_text(result, *bound)});
    if (result.seconds) facts.push_back({"Speed", speed_text(result, *result.seconds, *bound)});
  }
  if (!report.mode.empty()) facts.push_back({"Mode", report.mode});
  facts.push_back({"Verified", verification_text(result)});
  std::ranges::move(proofs_and_edits(result), std::back_inserter(facts));
  facts.push_back(
      {"Compiled", fmt::format("{} in {}", count_text(std::ssize(result.kernels), "kernel"),
                               seconds_text(result.compile_seconds))});
  facts.push_back({"Tuning", tuning_text(result)});
  for (const std::string& warning : result.warnings) facts.push_back({"Warning", warning});
  return facts;
}

/// Those that take longest beyond their bound come first. Untimed ones stay in running order.
std::vector<KernelReport> by_waste(std::vector<KernelReport> kernels) {
  std::ranges::stable_sort(kernels, std::greater{}, waste_of);
  return kernels;
}

/// Its last two columns are for a page only.
Sheet kernel_sheet(const std::vector<KernelReport>& kernels, std::string_view timing) {
  using enum Table::Kind;
  const char* time = timing == "modelled" ? "Modelled" : timing == "emulated" ? "Emulated" : "Time";
  Sheet sheet{"Kernels",
              {{"Layer", name},
               {"Operations", detail},
               {time, figure},
               {"Bound", figure},
               {"Of bound", figure},
               {"Limit", word}}};
  const bool has_resources =
      std::ranges::any_of(kernels, [](auto& kernel) { return kernel.resources.has_value(); });
  if (has_resources)
    sheet.columns.insert(sheet.columns.end(),
                         {{"Registers", figure}, {"Spills", figure}, {"Occupancy", figure}});
  sheet.columns.insert(sheet.columns.end(), {{"Schedule", detail}, {"File", name}});
  for (const KernelReport& kernel : kernels) {
    sheet.rows.push_back({cell::text(kernel.name), cell::text(kernel.operations),
                          cell::seconds(kernel.seconds), cell::seconds(kernel.bound_seconds),
                          cell::share(kernel.bound_seconds, kernel.seconds.value_or(0)),
                          cell::text(kernel.limit)});
    std::vector<Sheet::Cell>& row = sheet.rows.back();
    if (const auto& used = kernel.resources)
      row.insert(row.end(), {cell::count(used->registers), cell::bytes(used->spill_bytes),
                             cell::share(used->occupancy)});
    row.resize(sheet.columns.size() - 2, cell::count({}));
    row.insert(row.end(),
               {cell::text(kernel.family + " " + kernel.schedule), cell::text(kernel.file)});
  }
  return sheet;
}

/// One entry for each distinct kernel, so that a model's repeated blocks do not fill the table.
std::vector<KernelReport> with_repeats_summed(const std::vector<KernelReport>& launches) {
  std::map<std::string, std::vector<const KernelReport*>> by_file;
  for (const KernelReport& launch : launches) by_file[launch.file].push_back(&launch);
  std::vector<KernelReport> kernels;
  for (const auto& [file, repeats] : by_file) {
    KernelReport& sum = kernels.emplace_back(*repeats[0]);
    if (repeats.size() > 1) sum.name += fmt::format(" (x{})", repeats.size());
    for (const KernelReport* repeat : std::span(repeats).subspan(1)) {
      sum.seconds = sum.seconds.value_or(0) + repeat->seconds.value_or(0);
      sum.bound_seconds = sum.bound_seconds.value_or(0) + repeat->bound_seconds.value_or(0);
    }
  }
  return kernels;
}

std::string sentence_of(const OptimizeResult& result) {
  if (!result.seconds) return fmt::format("It was compiled for {}, and not timed.", result.isa);
  const std::string time =
      fmt::format("It takes {}, {}", seconds_text(*result.seconds), result.timing);
  if (!result.bound_seconds) return time + ".";
  return fmt::format("{}, which is {} of the speed of light.", time,
                     share_text(*result.bound_seconds, *result.seconds));
}

}  // namespace

Page page_of(const OptimizeReport& report, const Path& artifact) {
  const OptimizeResult& result = report.result;
  const profile::ArtifactWork work = profile::read_artifact_work(artifact);
  Page page{.title = printable(report.model.filename().string()),
            .verdict = sentence_of(result),
            .facts = verdict_of(report),
            .sheets = {kernel_sheet(by_waste(result.kernels), result.timing)}};
  if (result.machine) page.roofs = roofs_of(*result.machine, bound::main_type(work.whole.least));
  std::set<std::string> shown;
  for (size_t step = 0; step < result.kernels.size(); ++step) {
    const KernelReport& kernel = result.kernels[step];
    if (kernel.seconds && kernel.bound_seconds)
      page.marks.push_back(mark_of(kernel.name, *kernel.seconds, *kernel.bound_seconds,
                                   work.steps[step].demand.value().work));
    if (shown.insert(kernel.file).second)
      page.sources.emplace_back(kernel.file + result.source_ending, work.steps[step].source);
  }
  std::ranges::stable_sort(
      page.marks, {}, [](const Page::Mark& mark) { return mark.bound_seconds - mark.seconds; });
  return page;
}

std::string terminal_text(const OptimizeReport& report) {
  constexpr size_t kKernelsShown = 8;
  const OptimizeResult& result = report.result;
  std::string text =
      heading(printable(report.model.string()) + " -> " + printable(report.artifact.string())) +
      lay_out(verdict_of(report));
  if (!result.seconds || result.kernels.empty()) return text;
  Sheet sheet = kernel_sheet(by_waste(with_repeats_summed(result.kernels)), result.timing);
  sheet.title = "The layers that waste most (report.html has them all)";
  return text + "\n" + lay_out(sheet, kKernelsShown, sheet.columns.size() - 2);
}

}  // namespace sunward
