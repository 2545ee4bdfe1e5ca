#include "sunward/base/error.h"
#include "sunward/cli/commands.h"
#include "sunward/knowledge/starter.h"
#include "sunward/knowledge/store.h"
#include "sunward/report/knowledge_report.h"

namespace sunward::cli {
namespace {

using knowledge::Store;

KnowledgeReport report_on(const Store& store) {
  KnowledgeReport report{store.file(), store.read()};
  knowledge::Experience all = report.stored;
  const std::vector<knowledge::Trial> shipped = knowledge::starter_trials();
  all.trials.insert(all.trials.end(), shipped.begin(), shipped.end());
  report.shipped_trials = static_cast<int>(shipped.size());
  report.lessons = knowledge::lessons_of(all);
  return report;
}

}  // namespace

std::string execute(const KnowledgeCommand& command) {
  using enum KnowledgeCommand::Action;
  const auto text_of = [&](const auto& report) {
    return command.json ? json_text(report) : terminal_text(report);
  };
  if (command.action == techniques) return text_of(TechniquesReport{});
  const Path file = command.store.empty() ? knowledge::default_store_file() : Path(command.store);
  if (command.action == import_from) {
    const knowledge::Experience theirs = Store(command.argument, Store::Missing::refuse).read();
    return text_of(KnowledgeChange{file, Store(file, Store::Missing::create).adopt(theirs)});
  }
  Store store(file, command.store.empty() ? Store::Missing::create : Store::Missing::refuse);
  if (command.action == show) return text_of(report_on(store));
  if (command.action == export_to) {
    const knowledge::Experience ours = store.read();
    return text_of(KnowledgeChange{command.argument,
                                   Store(command.argument, Store::Missing::create).adopt(ours)});
  }
  store.set_retracted(command.argument, command.action == retract);
  return text_of(KnowledgeChange{file, 1});
}

}  // namespace sunward::cli
