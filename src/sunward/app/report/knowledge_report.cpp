#include "sunward/app/report/knowledge_report.h"

#include <algorithm>
#include <set>
#include <sstream>

#include "sunward/app/report/document.h"
#include "sunward/app/report/layout.h"
#include "sunward/core/base/units.h"
#include "sunward/error.h"
#include "sunward/tuning/knowledge/catalogue.h"

namespace sunward {
namespace {

/// Each note, and whether it is "standing", "retracted" or "replaced".
std::vector<std::pair<knowledge::Note, std::string>> notes_with_status(
    const std::vector<knowledge::Note>& notes) {
  std::set<std::string> ids;
  for (const knowledge::Note& note : knowledge::standing(notes)) ids.insert(note.id());
  std::vector<std::pair<knowledge::Note, std::string>> all;
  for (const knowledge::Note& note : notes) {
    const char* otherwise = note.is_retracted ? "retracted" : "replaced";
    all.emplace_back(note, ids.contains(note.id()) ? "standing" : otherwise);
  }
  return all;
}

}  // namespace

std::string terminal_text(const KnowledgeReport& report) {
  constexpr size_t kMostRows = 25;
  using enum Table::Kind;
  const auto local = std::ranges::count(report.stored.trials, true, &knowledge::Trial::is_local);
  const std::vector<Fact> facts = {
      {"Store", printable(report.file.string())},
      {"Trials", fmt::format("{} local, {} imported, {} shipped", local,
                             std::ssize(report.stored.trials) - local, report.shipped_trials)},
      {"Lessons", fmt::format("{}; --json lists all", report.lessons.size())}};
  Table table{{{"Action", name},
               {"Kept", figure},
               {"Local", figure},
               {"Mean", figure},
               {"Best", figure},
               {"Where", detail}}};
  std::set<std::string> constraints;
  for (const knowledge::Lesson& lesson : report.lessons) {
    const std::string where = printable(fmt::format("{} on {}", lesson.family, lesson.target));
    if (!lesson.constraint.empty())
      constraints.insert(fmt::format("Not tried for {}: {}, since {}\n", where,
                                     quote(lesson.action), printable(lesson.constraint)));
    if (table.rows.size() == kMostRows) continue;
    table.rows.push_back(
        {printable(lesson.action), fmt::format("{}/{}", lesson.kept, lesson.trials),
         std::to_string(lesson.local), fmt::format("{:.2f}x", 1 / lesson.ratio),
         fmt::format("{:.2f}x", 1 / lesson.best_ratio), where + ", " + printable(lesson.cause)});
  }
  std::string text = lay_out(facts) + (table.rows.empty() ? "" : "\n" + lay_out(table)) +
                     (constraints.empty() ? "" : "\n");
  for (const std::string& line : constraints) text += line;
  for (const auto& [note, status] : notes_with_status(report.stored.notes)) {
    text += "\n" +
            printable(fmt::format("Note {} ({}) by {}, on {} for {}: {}", note.id(), status,
                                  note.author, note.family, note.target, note.text)) +
            "\n";
  }
  return text;
}

std::string json_text(const KnowledgeReport& report) {
  Json lessons = Json::array();
  for (const knowledge::Lesson& lesson : report.lessons) {
    lessons.push_back(
        {{"target", lesson.target},
         {"family", lesson.family},
         {"cause", lesson.cause},
         {"action", lesson.action},
         {"trials", lesson.trials},
         {"local", lesson.local},
         {"kept", lesson.kept},
         {"failed", lesson.failed},
         {"mean_speedup", 1 / lesson.ratio},
         {"best_speedup", 1 / lesson.best_ratio},
         {"constraint", lesson.constraint.empty() ? Json() : Json(lesson.constraint)}});
  }
  std::map<std::string, const knowledge::Trial*> by_id;
  for (const knowledge::Trial& trial : report.stored.trials) by_id[trial.id()] = &trial;
  Json notes = Json::array();
  for (const auto& [note, status] : notes_with_status(report.stored.notes)) {
    Json evidence = Json::array();
    std::istringstream ids(note.evidence);
    for (std::string id; ids >> id;) {
      if (!by_id.contains(id)) continue;
      const knowledge::Trial& trial = *by_id[id];
      evidence.push_back({{"action", trial.action},
                          {"outcome", name_of(trial.outcome)},
                          {"predicted_speedup", 1 / trial.predicted},
                          {"speedup", 1 / trial.ratio},
                          {"detail", trial.detail}});
    }
    notes.push_back({{"id", note.id()},
                     {"status", status},
                     {"target", note.target},
                     {"family", note.family},
                     {"text", note.text},
                     {"avoid", note.avoided.empty() ? Json() : Json(note.avoided)},
                     {"author", note.author},
                     {"evidence", evidence}});
  }
  const auto local = std::ranges::count(report.stored.trials, true, &knowledge::Trial::is_local);
  return document({{"store", report.file.string()},
                   {"local_trials", local},
                   {"imported_trials", std::ssize(report.stored.trials) - local},
                   {"shipped_trials", report.shipped_trials},
                   {"lessons", lessons},
                   {"notes", notes}});
}

std::string terminal_text(const KnowledgeChange& change) {
  return fmt::format("{} new or changed in {}\n", count_text(change.rows, "record"),
                     printable(change.file.string()));
}

std::string json_text(const KnowledgeChange& change) {
  return document({{"store", change.file.string()}, {"changed", change.rows}});
}

std::string terminal_text(const TechniquesReport& /*report*/) {
  std::string text;
  for (const knowledge::Technique& one : knowledge::catalogue()) {
    text += fmt::format("{}{} ({}), against {}\n  {}\n  Needs: {}\n  Invariant: {}\n",
                        text.empty() ? "" : "\n", one.name, one.style, one.causes, one.mechanism,
                        one.preconditions, one.invariants);
  }
  return text;
}

std::string json_text(const TechniquesReport& /*report*/) {
  Json all;
  for (const knowledge::Technique& one : knowledge::catalogue()) {
    all.push_back({{"name", one.name},
                   {"style", one.style},
                   {"causes", one.causes},
                   {"mechanism", one.mechanism},
                   {"preconditions", one.preconditions},
                   {"invariants", one.invariants}});
  }
  return document({{"techniques", all}});
}

}  // namespace sunward
