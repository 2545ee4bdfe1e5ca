#pragma once

#include <string>

#include "sunward/systems/agent/tools.h"
#include "sunward/tuning/chat/conversation.h"

// What a language model is told.

namespace sunward::agent {

/// Each tool as a signature, with its description and its conditions.
std::string tools_text(const Toolset& tools);

/// The rules and the tools, for a user's own agent.
std::string planning_instructions(const Toolset& tools);
/// Only its end differs between the tasks on a site, so that a server can keep the rest cached.
chat::Conversation planning_conversation(const Toolset& tools, const Value& state,
                                         const std::string& request);
std::string stepwise_instructions(const Toolset& tools);

}  // namespace sunward::agent
