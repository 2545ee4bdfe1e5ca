#pragma once

#include <string>
#include <vector>

#include "sunward/systems/agent/language/functions.h"
#include "sunward/systems/agent/language/syntax.h"
#include "sunward/systems/agent/tools.h"

// Whether a call is written as its tool or function needs. All of these throw PlanFault.

namespace sunward::agent {

/// A call's arguments, by how they were given.
struct Given {
  std::vector<const Node*> positional;
  std::vector<const Node*> keywords;

  /// The value, or null.
  const Node* keyword(std::string_view name) const;
};

Given given_in(const Node& call, size_t least, size_t most,
               std::initializer_list<std::string_view> keywords = {});

/// The parameter that each argument is for.
std::vector<std::string> parameters_in(const Node& call, const Tool& tool);

/// What a call or a method names, if that is neither a tool nor has a form of its own.
const Function& function_in(const Node& call, const Toolset& tools);

/// The schema of the answer that a call of `ask` wants.
Value answer_schema(const Given& given);

}  // namespace sunward::agent
