#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "sunward/app/report/left_out_view.h"
#include "sunward/app/report/views.h"
#include "sunward/core/base/units.h"

namespace sunward {
namespace {

using enum Table::Kind;
using profile::Cause;
using profile::Profile;
using profile::Row;

constexpr size_t kRowsShown = 12;
constexpr size_t kCausesShown = 4;

std::string verdict_text(const Profile& profile) {
  const auto [cause, lost] = profile.main_cause();
  std::string text = fmt::format("It takes {}", seconds_text(profile.seconds));
  if (const auto bound = profile.bound_seconds)
    text += fmt::format(", which is {} of the speed of light", share_text(*bound, profile.seconds));
  if (cause == Cause::unknown) return text + ".";
  return text + fmt::format("; the most, {}, {} {}.", seconds_text(lost),
                            profile.bound_seconds ? "is lost to" : "goes to", name_of(cause));
}

std::vector<Fact> profile_facts(const ProfileReport& report) {
  const Profile& profile = report.profile;
  std::vector<Fact> facts{{"Time", fmt::format("{} {}, with {}", seconds_text(profile.seconds),
                                               profile.timing, printable(profile.runtime))}};
  if (const auto bound = profile.bound_seconds)
    facts.push_back(
        {"Bound", fmt::format("{} (limit: {})", seconds_text(*bound), printable(profile.limit))});
  if (!profile.machine_name.empty()) facts.push_back({"Machine", printable(profile.machine_name)});
  if (!profile.left_out.empty()) facts.push_back(left_out_fact(profile.left_out));
  for (const std::string& note : profile.notes) facts.push_back({"Note", printable(note)});
  if (const auto& other = report.comparison) {
    facts.push_back(
        {"Compared",
         fmt::format("{:.2f}x the speed of {}{}, at {}. {}", other->speedup,
                     printable(other->subject),
                     other->machine_name.empty() ? "" : " on " + printable(other->machine_name),
                     seconds_text(other->seconds), other->explanation)});
  }
  if (const auto least = report.least_percent)
    facts.push_back({"Check", fmt::format("{}: it must reach {:g}% of the bound",
                                          report.passes() ? "passed" : "FAILED", *least)});
  return facts;
}

Sheet row_sheet(const Profile& profile) {
  Sheet sheet{"Layers, by the time that they lose",
              {{"Layer", name},
               {"Operation", detail},
               {"Time", figure},
               {"Bound", figure},
               {"Lost", figure},
               {"Cause", word},
               {"Calls", figure},
               {"Evidence", detail}}};
  for (const Row& row : profile.rows) {
    sheet.rows.push_back(
        {cell::text(row.name), cell::text(row.operation), cell::seconds(row.seconds),
         cell::seconds(row.bound_seconds),
         cell::seconds(row.bound_seconds ? std::optional(row.lost_seconds()) : std::nullopt),
         cell::text(name_of(row.finding.cause)), cell::count(row.calls),
         cell::text(row.finding.evidence)});
  }
  return sheet;
}

struct CauseTotal {
  const Row* worst = nullptr;
  double lost = 0;
  int64_t rows = 0;
};

std::vector<CauseTotal> cause_totals(const Profile& profile) {
  std::map<Cause, CauseTotal> by_cause;
  for (const Row& row : profile.rows) {
    CauseTotal& total = by_cause.try_emplace(row.finding.cause, CauseTotal{&row}).first->second;
    total.lost += row.lost_seconds();
    ++total.rows;
  }
  std::vector<CauseTotal> totals;
  for (const auto& [cause, total] : by_cause) totals.push_back(total);
  std::ranges::sort(totals, std::greater{}, &CauseTotal::lost);
  return totals;
}

Sheet cause_sheet(const Profile& profile) {
  Sheet sheet{"Causes",
              {{"Cause", word},
               {"Lost", figure},
               {"Layers", figure},
               {"The worst", name},
               {"What to try", detail}}};
  for (const auto& [worst, lost, rows] : cause_totals(profile)) {
    sheet.rows.push_back({cell::text(name_of(worst->finding.cause)), cell::seconds(lost),
                          cell::count(rows), cell::text(worst->name),
                          cell::text(worst->finding.advice)});
  }
  return sheet;
}

std::string causes_text(const Profile& profile) {
  std::vector<CauseTotal> totals = cause_totals(profile);
  totals.resize(std::min(totals.size(), kCausesShown));
  std::string text;
  for (const auto& [worst, lost, rows] : totals) {
    text += fmt::format("\n{}: {} in {}\n", name_of(worst->finding.cause), seconds_text(lost),
                        count_text(rows, "layer")) +
            lay_out(std::vector<Fact>{{"Worst", shortened(printable(worst->name), 85)},
                                      {"Evidence", printable(worst->finding.evidence)},
                                      {"Try", printable(worst->finding.advice)}});
  }
  return text;
}

Sheet change_sheet(const profile::Comparison& comparison) {
  Sheet sheet{
      "Layers, by how much they changed",
      {{"Layer", name}, {"Before", figure}, {"Now", figure}, {"Speedup", figure}, {"Limit", word}}};
  for (const auto& [layer, before, after, cause, explanation] : comparison.changes) {
    sheet.rows.push_back(
        {cell::text(layer), cell::seconds(before), cell::seconds(after),
         cell::ratio(before && after > 0.0 ? std::optional(*before / after.value()) : std::nullopt),
         cell::text(explanation)});
  }
  sheet.columns.back().kind = detail;
  return sheet;
}

}  // namespace

Page page_of(const ProfileReport& report) {
  const Profile& profile = report.profile;
  Page page{.title = printable(profile.subject),
            .verdict = verdict_text(profile),
            .facts = profile_facts(report),
            .sheets = {row_sheet(profile), cause_sheet(profile)}};
  if (profile.machine) page.roofs = roofs_of(*profile.machine, profile.main_type);
  if (report.comparison) page.sheets.insert(page.sheets.begin(), change_sheet(*report.comparison));
  if (!profile.left_out.empty()) page.sheets.push_back(left_out_sheet(profile.left_out));
  std::set<std::string_view> shown;
  for (const Row& row : profile.rows) {
    page.marks.push_back(
        mark_of(row.name, row.seconds, row.bound_seconds.value_or(0), row.work.value_or(Work())));
    if (!row.source.empty() && shown.insert(row.source).second)
      page.sources.emplace_back(printable(row.name), row.source);
  }
  return page;
}

std::string terminal_text(const ProfileReport& report, bool all_layers) {
  constexpr size_t kColumnsShown = 6;
  const Profile& profile = report.profile;
  const size_t most = all_layers ? SIZE_MAX : kRowsShown;
  std::vector<Fact> facts = profile_facts(report);
  facts.insert(facts.begin(), {"Verdict", verdict_text(profile)});
  Sheet rows = row_sheet(profile);
  if (rows.rows.size() > most)
    rows.title += fmt::format(": {} of {} (--all lists the rest)", most, rows.rows.size());
  return heading(printable(profile.subject)) + lay_out(facts) + "\n" +
         lay_out(rows, most, kColumnsShown) + causes_text(profile) +
         (profile.left_out.empty() ? "" : "\n" + lay_out(left_out_sheet(profile.left_out), most)) +
         (report.comparison ? "\n" + lay_out(change_sheet(*report.comparison), most) : "");
}

}  // namespace sunward
