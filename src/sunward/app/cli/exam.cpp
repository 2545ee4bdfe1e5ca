#include "sunward/app/cli/commands.h"
#include "sunward/app/cli/console.h"
#include "sunward/app/report/exam_report.h"
#include "sunward/tuning/exam/questions.h"

namespace sunward::cli {

std::string execute(const ExamCommand& command) {
  const auto text_of = [&](const auto& report) {
    return command.json ? json_text(report) : terminal_text(report);
  };
  if (!command.export_folder.empty()) {
    exam::export_questions(exam::questions(command.exam.seed, command.exam.questions),
                           command.export_folder);
    return text_of(ExamExport{command.export_folder, command.exam.questions});
  }
  if (command.llm.url.empty())
    throw InputError(
        "give the examinee with --llm URL --llm-model NAME, or write the questions with --export "
        "FOLDER");
  if (command.exam.feedback && command.exam.revisions == 0)
    throw InputError("--feedback needs --revisions");
  chat::Client client(command.llm);
  const Progress progress;
  return text_of(
      exam::sit(command.exam, client, [&](std::string_view text) { progress.show(text); }));
}

}  // namespace sunward::cli
