#include "sunward/app/report/agent_report.h"

#include <fmt/format.h>

#include "sunward/app/report/document.h"
#include "sunward/core/base/units.h"

namespace sunward {
namespace {

Json plan_value_json(const agent::Value& value) { return Json::parse(agent::json_of(value)); }

Json objection_json(const std::optional<agent::Objection>& objection) {
  Json all{{"line", nullptr}, {"message", nullptr},  {"path", Json::array()},
           {"key", nullptr},  {"expected", nullptr}, {"found", nullptr}};
  if (!objection) return all;
  all.update({{"line", objection->line}, {"message", objection->message}});
  for (const auto& [line, text] : objection->path)
    all["path"].push_back({{"line", line}, {"step", text}});
  if (const auto& wrong = objection->mismatch)
    all.update({{"key", wrong->key}, {"expected", wrong->expected}, {"found", wrong->found}});
  return all;
}

Sheet forecast_sheet(const agent::Estimate& estimate) {
  Sheet sheet{
      "Schedules, with modelled times",
      {{"schedule"}, {"mean", Table::Kind::figure}, {"1 in 20 over", Table::Kind::figure}, {""}}};
  for (const agent::Forecast& one : estimate.forecasts)
    sheet.rows.push_back({cell::text(one.schedule.text()), cell::seconds(one.mean_seconds),
                          cell::seconds(one.slow_seconds),
                          cell::text(sheet.rows.size() == estimate.chosen ? "chosen" : "")});
  return sheet;
}

std::string row_of(const agent::Record::Event& event) {
  return event.context ? fmt::format("context {}", *event.context + 1) : "model";
}

std::string run_verdict(const agent::Record& record) {
  if (record.status == agent::Status::done)
    return fmt::format("Done in {}, measured", seconds_text(record.seconds));
  return fmt::format("The task ended as {}: {}", agent::name_of(record.status),
                     printable_lines(record.message));
}

std::vector<Fact> run_facts(const agent::Record& record) {
  std::vector<Fact> facts;
  for (const agent::Record::Stage& stage : record.stages)
    facts.push_back({"Plan", stage.origin + (stage.schedule.empty() ? "" : "; " + stage.schedule)});
  if (record.model_calls > 0)
    facts.push_back({"Model", count_text(record.model_calls, "call") +
                                  (record.plans_written > 0
                                       ? fmt::format("; {} of {} valid", record.plans_valid,
                                                     count_text(record.plans_written, "plan"))
                                       : "")});
  for (const agent::Record::Action& action : record.actions)
    facts.push_back({action.is_certain ? "Did" : "May have done", printable_lines(action.text)});
  return facts;
}

}  // namespace

std::string terminal_text(const PlanReport& report) {
  if (report.objection)
    return "The plan is invalid at " + printable_lines(report.objection->text()) + "\n";
  std::string text =
      fmt::format("The plan is valid, and costs a modelled {:g} s.\n", report.cost_seconds);
  if (!report.estimate) return text;
  text += "\n" + lay_out(forecast_sheet(*report.estimate));
  if (!report.estimate->unmeasured.empty())
    text += fmt::format("\nThese have never run here, and count as 0.1 s: {}\n",
                        fmt::join(report.estimate->unmeasured, ", "));
  return text;
}

std::string json_text(const PlanReport& report) {
  Json all{{"verdict", report.objection ? "invalid" : "valid"}};
  all.update(objection_json(report.objection));
  all.update({{"cost_seconds", report.objection ? Json() : Json(report.cost_seconds)},
              {"check_seconds", report.check_seconds}});
  if (const auto& estimate = report.estimate) {
    for (const agent::Forecast& one : estimate->forecasts)
      all["schedules"].push_back({{"schedule", one.schedule.text()},
                                  {"contexts", one.schedule.width},
                                  {"hedge_share", one.schedule.hedge_share},
                                  {"mean_seconds", one.mean_seconds},
                                  {"p95_seconds", one.slow_seconds}});
    const agent::Forecast& chosen = estimate->forecasts[estimate->chosen];
    all.update({{"timing", "modelled"},
                {"schedule", chosen.schedule.text()},
                {"seconds", chosen.mean_seconds},
                {"unmeasured", estimate->unmeasured}});
  }
  return document(all);
}

std::string terminal_text(const agent::Record& record) {
  const std::vector<Fact> facts = run_facts(record);
  return run_verdict(record) + "\n" + (facts.empty() ? "" : lay_out(facts));
}

std::string json_text(const agent::Record& record) {
  Json plans = Json::array();
  for (const agent::Record::Stage& stage : record.stages)
    plans.push_back(
        {{"origin", stage.origin},
         {"source", stage.source},
         {"schedule", stage.schedule},
         {"modelled_seconds", stage.modelled_seconds ? Json(*stage.modelled_seconds) : Json()}});
  Json actions = Json::array();
  for (const agent::Record::Action& action : record.actions)
    actions.push_back({{"tool", action.tool},
                       {"arguments", plan_value_json(action.arguments)},
                       {"certain", action.is_certain}});
  Json timeline = Json::array();
  for (const agent::Record::Event& event : record.events)
    timeline.push_back({{"where", row_of(event)},
                        {"what", event.what},
                        {"begin", event.begin},
                        {"end", event.end},
                        {"ending", event.ending}});
  return document({{"status", agent::name_of(record.status)},
                   {"result", plan_value_json(record.result)},
                   {"message", record.message},
                   {"objection", record.objection ? objection_json(record.objection) : Json()},
                   {"timing", "measured"},
                   {"seconds", record.seconds},
                   {"model_calls", record.model_calls},
                   {"plans_written", record.plans_written},
                   {"plans_valid", record.plans_valid},
                   {"plans", plans},
                   {"actions", actions},
                   {"notes", record.notes},
                   {"timeline", timeline}});
}

Page page_of(const agent::Record& record) {
  using Kind = Table::Kind;
  Page page{.title = record.task.empty() ? "Plan" : printable_lines(record.task),
            .verdict = run_verdict(record),
            .facts = run_facts(record),
            .opens_sources = true};
  if (record.status == agent::Status::done)
    page.facts.insert(page.facts.begin(),
                      {"Result", printable_lines(agent::json_of(record.result))});
  for (const std::string& note : record.notes)
    page.facts.push_back({"Note", printable_lines(note)});
  for (const agent::Record::Stage& stage : record.stages)
    page.sources.emplace_back(fmt::format("Plan {} ({})", page.sources.size() + 1, stage.origin),
                              stage.source);
  Sheet sheet{"Calls",
              {{"start", Kind::figure},
               {"time", Kind::figure},
               {"where"},
               {"what", Kind::name},
               {"ending", Kind::name}}};
  for (const agent::Record::Event& event : record.events) {
    page.timeline.push_back({row_of(event), printable_lines(event.what), event.begin, event.end,
                             !event.ending.empty()});
    sheet.rows.push_back({cell::seconds(event.begin),
                          cell::seconds(event.end - event.begin),
                          cell::text(row_of(event)),
                          {printable_lines(event.what)},
                          {printable_lines(event.ending)}});
  }
  page.sheets = {std::move(sheet)};
  return page;
}

}  // namespace sunward
