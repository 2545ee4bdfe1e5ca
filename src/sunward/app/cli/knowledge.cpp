#include <unistd.h>

#include "sunward/app/cli/commands.h"
#include "sunward/app/report/knowledge_report.h"
#include "sunward/error.h"
#include "sunward/tuning/knowledge/starter.h"
#include "sunward/tuning/knowledge/store.h"

namespace sunward::cli {
namespace {

using knowledge::Store;

KnowledgeReport report_on(const Path& file, const knowledge::Experience& stored) {
  KnowledgeReport report{file, stored};
  knowledge::Experience all = report.stored;
  const std::vector<knowledge::Trial> shipped = knowledge::starter_trials();
  all.trials.insert(all.trials.end(), shipped.begin(), shipped.end());
  report.shipped_trials = static_cast<int>(shipped.size());
  report.lessons = knowledge::lessons_of(all);
  return report;
}

/// Whether there is no store of the user's own, and the home has no room for one.
bool cannot_have_own_store() {
  try {
    const Path file = knowledge::default_store_file();
    return access(file.c_str(), F_OK) != 0 && access(file.parent_path().c_str(), W_OK) != 0;
  } catch (const Error&) {
    return true;
  }
}

}  // namespace

std::string execute(const KnowledgeCommand& command) {
  using enum KnowledgeCommand::Action;
  const auto text_of = [&](const auto& report) {
    return command.json ? json_text(report) : terminal_text(report);
  };
  if (command.action == techniques) return text_of(TechniquesReport{});
  if (command.action == show && command.store.empty() && cannot_have_own_store())
    return text_of(report_on("none", {}));
  const Path file = command.store.empty() ? knowledge::default_store_file() : Path(command.store);
  if (command.action == import_from) {
    const knowledge::Experience theirs = Store(command.argument, Store::Missing::refuse).read();
    return text_of(KnowledgeChange{file, Store(file, Store::Missing::create).adopt(theirs)});
  }
  Store store(file, command.store.empty() ? Store::Missing::create : Store::Missing::refuse);
  if (command.action == show) return text_of(report_on(file, store.read()));
  if (command.action == export_to) {
    const knowledge::Experience ours = store.read();
    return text_of(KnowledgeChange{command.argument,
                                   Store(command.argument, Store::Missing::create).adopt(ours)});
  }
  store.set_retracted(command.argument, command.action == retract);
  return text_of(KnowledgeChange{file, 1});
}

}  // namespace sunward::cli
