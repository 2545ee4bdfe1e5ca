#pragma once

#include <string>

#include "sunward/systems/agent/tools.h"

// What a language model is told.

namespace sunward::agent {

/// Each tool as a signature, with its description and its conditions.
std::string tools_text(const Toolset& tools);

/// The same for every task on a site, so that a server can keep it in its cache.
std::string planning_instructions(const Toolset& tools);
std::string stepwise_instructions(const Toolset& tools);

}  // namespace sunward::agent
