#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "sunward/app/cli/mcp_process.h"

// The tools that `sunward mcp` offers. Each is a command of this program, run in a process of its
// own.

namespace sunward::cli {

nlohmann::json tool_descriptions();

/// Nothing if there is no such tool. Throws InputError for bad arguments.
std::optional<ToolCommand> tool_command(const std::string& name, const nlohmann::json& arguments);

/// The MCP result of a command that has ended. A verdict against a kernel is a result: only a
/// command that prints no document has failed.
nlohmann::json tool_result(const std::string& printed, const std::string& messages);
nlohmann::json tool_failure(const std::string& message);

}  // namespace sunward::cli
