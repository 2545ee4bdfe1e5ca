#include "sunward/app/cli/commands.h"
#include "sunward/app/report/json.h"
#include "sunward/app/report/views.h"

namespace sunward::cli {

std::string execute(const BoundCommand& command) {
  command.exports.check({});
  const BoundReport report = bound_model(request_from(command.model), command.settings);
  if (command.exports.any()) command.exports.write(page_of(report));
  return command.json ? json_text(report) : terminal_text(report, command.all_layers);
}

}  // namespace sunward::cli
