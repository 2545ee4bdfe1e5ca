#pragma once

#include <string>

#include "sunward/systems/agent/run/executor.h"

namespace sunward::agent {

/// Asks the model for one call at a time, and shows it the page after each, until it gives the
/// result. Each step is checked and run as a plan of its own. Throws Halt.
///
/// The steps are added to `transcript`, and `tools` gains one to give up with.
Value go_step_by_step(Session& session, const std::string& request, Toolset& tools,
                      PositionPtr& position, const Executor::Approval& approve,
                      std::string& transcript);

/// What a plan is checked from at a position. The keys that are unknown there may hold anything.
Value known_state(const Position& position, const Toolset& tools);

/// Brings a context to the position, or else to the site's first page. Throws Halt.
void regain(Session& session, PositionPtr& position);

}  // namespace sunward::agent
