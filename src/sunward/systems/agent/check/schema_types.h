#pragma once

#include "sunward/systems/agent/check/type.h"
#include "sunward/systems/agent/schema.h"

namespace sunward::agent {

/// An object that declares properties has no others, as far as a plan may read them.
TypePtr type_of(const Schema& schema);

/// Why a value of the type might not fit. The bounds and patterns of a value that is not known
/// here, and everything about an unknown type, are left until the plan runs.
std::optional<std::string> misfit(const Schema& schema, const TypePtr& type,
                                  const std::string& where);

}  // namespace sunward::agent
