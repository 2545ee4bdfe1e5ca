#pragma once

#include <string>

#include "sunward/systems/agent/check/checker.h"
#include "sunward/systems/agent/run/session.h"

namespace sunward::agent {

struct PlannerOptions {
  size_t candidates = 4;  ///< Plans that are asked for at once.
  int repairs = 3;
};

/// The code in a reply: its last block, or else all of it.
std::string code_in(const chat::Reply& reply);

/// Asks for several plans, sends an error back while none is valid, and gives the cheapest valid
/// one. If there never is one, the plan that it gives has an objection.
Plan write_plan(Session& session, const std::string& request, const Toolset& tools,
                const Value& state, const PlannerOptions& options);

}  // namespace sunward::agent
