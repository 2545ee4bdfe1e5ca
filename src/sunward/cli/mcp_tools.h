#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

// The tools that `sunward mcp` offers. Each is a command of this program, run in a process of its
// own.

namespace sunward::cli {

nlohmann::json tool_descriptions();

/// An MCP result, which is marked as an error for bad arguments. Nothing if there is no such tool.
std::optional<nlohmann::json> call_tool(const std::string& name, const nlohmann::json& arguments);

}  // namespace sunward::cli
