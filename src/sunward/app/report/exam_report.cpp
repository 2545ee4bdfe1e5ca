#include "sunward/app/report/exam_report.h"

#include <fmt/format.h>

#include "sunward/app/report/document.h"
#include "sunward/app/report/layout.h"

namespace sunward {

std::string terminal_text(const exam::Result& result) {
  using enum Table::Kind;
  Table table{{{"Kind", name},
               {"Difficulty", figure},
               {"Revision", figure},
               {"Right", figure},
               {"Accuracy", figure},
               {"95% interval", figure},
               {"Chance", figure}}};
  const auto percent = [](double share) { return fmt::format("{:.0f}%", 100 * share); };
  for (const exam::Score& score : result.scores) {
    table.rows.push_back(
        {score.kind, score.difficulty == 0 ? "all" : std::to_string(score.difficulty),
         std::to_string(score.round), fmt::format("{}/{}", score.right, score.attempts),
         percent(score.accuracy()), percent(score.low) + " to " + percent(score.high),
         percent(score.chance)});
  }
  const std::vector<Fact> facts = {
      {"Model", printable(result.model)},
      {"Seed", std::to_string(result.settings.seed)},
      {"Runs", std::to_string(result.settings.runs)},
      {"Replies", fmt::format("{} from the log; {} cut off, refused or malformed", result.resumed,
                              result.incomplete)},
      {"Tokens", std::to_string(result.tokens)}};
  return lay_out(facts) + "\n" + lay_out(table);
}

std::string json_text(const exam::Result& result) {
  Json scores = Json::array();
  for (const exam::Score& score : result.scores) {
    scores.push_back({{"kind", score.kind},
                      {"difficulty", score.difficulty == 0 ? Json() : Json(score.difficulty)},
                      {"revision", score.round},
                      {"attempts", score.attempts},
                      {"right", score.right},
                      {"accuracy", score.accuracy()},
                      {"interval", {score.low, score.high}},
                      {"chance", score.chance}});
  }
  return document({{"model", result.model},
                   {"seed", result.settings.seed},
                   {"runs", result.settings.runs},
                   {"feedback", result.settings.feedback},
                   {"resumed", result.resumed},
                   {"incomplete", result.incomplete},
                   {"tokens", result.tokens},
                   {"scores", scores}});
}

std::string terminal_text(const ExamExport& written) {
  return fmt::format("Wrote {} questions and their reward function to {}\n", written.questions,
                     printable(written.folder.string()));
}

std::string json_text(const ExamExport& written) {
  return document({{"folder", written.folder.string()}, {"questions", written.questions}});
}

}  // namespace sunward
