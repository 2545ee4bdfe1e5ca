#include <fmt/format.h>

#include <algorithm>

#include "sunward/app/report/views.h"
#include "sunward/core/base/units.h"

namespace sunward {
namespace {

using suites::Figure;
using suites::ProblemResult;
using suites::WorkloadResult;

std::string time_cell(Figure seconds) { return seconds ? seconds_text(*seconds) : "-"; }
std::string speedup_cell(Figure speedup) {
  return speedup ? fmt::format("{:.2f}x", *speedup) : "-";
}
std::string share_cell(Figure share) { return share ? share_text(*share, 1) : "-"; }
std::string score_cell(Figure score) { return score ? fmt::format("{:.3f}", *score) : "-"; }

std::string meaning_of(const std::string& label) {
  static const std::map<std::string, std::string> meanings{
      {"degenerate", "the problem is degenerate: its outputs do not depend on its inputs"},
      {"random", "the problem is random"},
      {"calls_reference", "the solution calls the reference, or is a copy of it"},
      {"less_work", "it beats the bound, so it does less work than the reference writes"},
      {"impossible", "it is faster than its memory traffic allows"},
      {"ill_conditioned", "it passes only once the reference's own rounding is allowed for"}};
  const auto found = meanings.find(label);
  return found == meanings.end() ? "" : found->second;
}

void add_time_facts(const WorkloadResult& own, const ProblemResult& result,
                    std::vector<Fact>& facts) {
  facts.push_back({"Time", fmt::format("{} {}, with {} caches, in {} of {}", time_cell(own.seconds),
                                       own.timing, result.cache, count_text(own.rounds, "round"),
                                       count_text(own.batch, "call"))});
  facts.push_back(
      {"Speedup", fmt::format("{} ({:.2f} to {:.2f}{}) over {}, at {}", speedup_cell(own.speedup),
                              own.speedup_low.value(), own.speedup_high.value(),
                              own.conclusive ? "" : ", inconclusive", printable(result.baseline),
                              time_cell(own.baseline_seconds))});
  if (!own.conclusive) facts.push_back({"", "a larger --seconds narrows the interval"});
  if (own.share_of_bound)
    facts.push_back(
        {"Bound", fmt::format("{}, which is {} of the time", time_cell(own.bound_seconds),
                              share_cell(own.share_of_bound))});
  facts.push_back({"SOL score", own.sol_score ? fmt::format("{}, where 0.5 is {} at {}",
                                                            score_cell(own.sol_score),
                                                            printable(own.score_baseline.value()),
                                                            time_cell(own.score_baseline_seconds))
                                              : "none: " + own.no_score.value_or("")});
}

std::vector<Fact> workload_facts(const WorkloadResult& own, const ProblemResult& result) {
  std::vector<Fact> facts{{"Status", fmt::format("{}{}", name_of(own.status),
                                                 own.cause ? " (" + *own.cause + ")" : "")}};
  if (own.seconds) add_time_facts(own, result, facts);
  if (own.checked_calls > 0) {
    facts.push_back({"Error", fmt::format("up to {:.2g}, or {:.2g} relatively, in {}",
                                          own.max_error, own.max_relative_error,
                                          count_text(own.checked_calls, "checked call"))});
  }
  if (own.upstream_passes)
    facts.push_back(
        {"Upstream", fmt::format("{} {}'s own rule", *own.upstream_passes ? "passes" : "fails",
                                 own.upstream_rule.value())});
  if (own.parameters != "none")
    facts.push_back({"Parameters", own.parameters == "own" ? "the model's own" : own.parameters});
  for (const std::string& label : own.labels) {
    if (!meaning_of(label).empty()) facts.push_back({"Note", meaning_of(label)});
  }
  for (const std::string& warning : own.warnings)
    facts.push_back({"Warning", printable_lines(warning)});
  return facts;
}

std::string workload_text(const WorkloadResult& own, const ProblemResult& result) {
  const std::string title = result.workloads.size() > 1 ? printable(own.name) + "\n" : "";
  return fmt::format("\n{}{}{}", title, lay_out(workload_facts(own, result)),
                     own.message ? "\n" + printable_lines(*own.message) + "\n" : "");
}

Sheet result_sheet(const std::vector<ProblemResult>& results) {
  using enum Table::Kind;
  Sheet sheet{"Results",
              {{"Problem", name},
               {"Status", word},
               {"Time", figure},
               {"Speedup", figure},
               {"Of bound", figure},
               {"Score", figure},
               {"Notes", detail}}};
  for (const ProblemResult& result : results) {
    std::string notes = result.message.value_or("");
    for (const WorkloadResult& workload : result.workloads) {
      if (notes.empty()) notes = fmt::format("{}", fmt::join(workload.labels, " "));
      if (notes.empty() && !workload.conclusive) notes = "inconclusive";
    }
    sheet.rows.push_back({cell::text(result.name),
                          cell::text(name_of(result.status)),
                          cell::seconds(result.mean_of(&WorkloadResult::seconds)),
                          cell::ratio(result.mean_of(&WorkloadResult::speedup)),
                          cell::share(result.mean_of(&WorkloadResult::share_of_bound)),
                          {score_cell(result.sol_score()), result.sol_score()},
                          cell::text(notes)});
  }
  return sheet;
}

std::vector<Fact> suite_facts(const std::vector<ProblemResult>& suite) {
  const suites::SuiteSummary summary = summarize(suite);
  std::vector<std::string> shares;
  for (const auto& [p, share] : summary.fast_p)
    shares.push_back(fmt::format("fast_{:g} {}", p, share_text(share, 1)));
  return {
      {"Problems", fmt::format("{} passed and {} failed; {} flagged as random, degenerate "
                               "or broken count in nothing",
                               summary.passed, summary.failed, summary.flagged)},
      {"Faster", fmt::format("{}", fmt::join(shares, ", "))},
      {"Passed", fmt::format("geometric means: speedup {}, and {} of the bound",
                             speedup_cell(summary.speedup), share_cell(summary.share_of_bound))},
      {"SOL score", score_cell(summary.sol_score) + ", in which a failure counts 0"}};
}

/// Each workload of one problem, as a problem of its own.
std::vector<ProblemResult> by_workload(const ProblemResult& result) {
  if (result.workloads.size() < 2) return {result};
  std::vector<ProblemResult> parts;
  for (const WorkloadResult& own : result.workloads)
    parts.push_back(
        {.name = own.name, .status = own.status, .message = own.message, .workloads = {own}});
  return parts;
}

std::string sentence_of(const ProblemResult& result) {
  const std::string solution = printable(result.solution);
  if (result.status != Status::passed)
    return fmt::format("{} fails: {}.", solution, name_of(result.status));
  const Figure share = result.mean_of(&WorkloadResult::share_of_bound);
  return fmt::format("{} passes, at {} the speed of {}{}.", solution,
                     speedup_cell(result.mean_of(&WorkloadResult::speedup)),
                     printable(result.baseline),
                     share ? " and " + share_cell(share) + " of the speed of light" : "");
}

void add_marks(const ProblemResult& result, Page& page) {
  for (const WorkloadResult& own : result.workloads) {
    if (!own.seconds || !own.bound_seconds) continue;
    page.marks.push_back({printable(result.name), *own.seconds, *own.bound_seconds,
                          own.flops.value_or(0), own.bytes.value_or(0)});
    if (own.peak_flops_per_second > page.roofs.flops_per_second)
      page.roofs = {own.peak_flops_per_second.value(),
                    {{"DRAM", own.peak_bytes_per_second.value()}}};
  }
}

}  // namespace

Page page_of(const std::vector<ProblemResult>& results, const Path& problem) {
  Page page{.title = printable(problem.string())};
  const std::vector<ProblemResult> rows = results.size() == 1 ? by_workload(results[0]) : results;
  const bool is_single = rows.size() == 1 && !rows[0].workloads.empty();
  page.facts = is_single ? workload_facts(rows[0].workloads[0], rows[0]) : suite_facts(rows);
  page.verdict = results.size() == 1 ? sentence_of(results[0]) : page.facts[0].text + ".";
  page.sheets = {result_sheet(rows)};
  for (const ProblemResult& row : rows) add_marks(row, page);
  std::ranges::stable_sort(
      page.marks, {}, [](const Page::Mark& mark) { return mark.bound_seconds - mark.seconds; });
  return page;
}

std::string terminal_text(const ProblemResult& result) {
  std::string text = fmt::format("{} on {}\n", printable(result.solution), printable(result.name));
  for (const WorkloadResult& workload : result.workloads) text += workload_text(workload, result);
  std::vector<Fact> facts;
  if (result.workloads.size() > 1) {
    facts.push_back({"In all", fmt::format("{}, speedup {}, SOL score {}", name_of(result.status),
                                           speedup_cell(result.mean_of(&WorkloadResult::speedup)),
                                           score_cell(result.sol_score()))});
  }
  for (const std::string& warning : result.warnings) facts.push_back({"Warning", warning});
  if (!result.sandboxed) facts.push_back({"Warning", "without the sandbox, a solution can cheat"});
  return facts.empty() ? text : text + "\n" + lay_out(facts);
}

std::string terminal_text(const std::vector<ProblemResult>& suite) {
  return lay_out(result_sheet(suite)) + "\n" + lay_out(suite_facts(suite));
}

}  // namespace sunward
