#include "sunward/app/cli/commands.h"
#include "sunward/app/cli/console.h"
#include "sunward/app/report/json.h"
#include "sunward/app/report/views.h"

namespace sunward::cli {

Answer execute(const ProfileCommand& command) {
  std::vector<std::string> inputs = command.settings.traces;
  inputs.push_back(command.settings.compare);
  command.exports.check(inputs);
  const Progress progress;
  const Observer observer{.progress = [&](const std::string& step) { progress.show(step); },
                          .should_stop = [] { return false; }};
  const ProfileReport report =
      profile_model(request_from(command.model), command.settings, observer);
  if (command.exports.any()) command.exports.write(page_of(report));
  return {command.json ? json_text(report) : terminal_text(report, command.all_layers),
          report.passes() ? kDone : kWrongResult};
}

}  // namespace sunward::cli
