#pragma once

#include <span>

#include "sunward/systems/agent/check/type.h"
#include "sunward/systems/agent/language/functions.h"

namespace sunward::agent {

/// What the function may give for operands of these types. Throws TypeFault if some of their
/// kinds are wrong for it, and PlanFault if it can only fail. Adds the weight of the values that it
/// computed.
TypePtr result_type(const Function& function, std::span<const TypePtr> operands, size_t& weight);

}  // namespace sunward::agent
