#include "sunward/cli/commands.h"
#include "sunward/report/json.h"
#include "sunward/report/terminal.h"

namespace sunward::cli {

std::string execute(const BoundCommand& command) {
  const BoundReport report = bound_model(request_from(command.model), command.settings);
  return command.json ? json_text(report) : terminal_text(report, command.all_layers);
}

}  // namespace sunward::cli
