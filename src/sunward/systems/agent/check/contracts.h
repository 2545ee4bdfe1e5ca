#pragma once

#include <map>

#include "sunward/systems/agent/check/world.h"
#include "sunward/systems/agent/language/fault.h"
#include "sunward/systems/agent/language/program.h"

namespace sunward::agent {

class UnmetCondition : public PlanFault {
 public:
  UnmetCondition(const Tool& tool, Mismatch own)
      : PlanFault("{} needs {} to be {}, but it is {}", spelling_of(tool.name), printable(own.key),
                  own.expected, own.found),
        mismatch(std::move(own)) {}

  Mismatch mismatch;
};

/// What calls ask of a world, and do to it.
class Contracts {
 public:
  Contracts(const Program& program, Terms& terms);

  /// Before a plan's first line.
  World world_at(const Value& start) const;

  /// Gives the type of the call's answer. Throws PlanFault.
  TypePtr call(const Instruction& call, const std::vector<Known>& arguments, World& world);

  /// Equal for worlds whose states have the same constants in the same keys.
  std::string signature(const World& world) const;

 private:
  /// The values that a condition allows.
  std::vector<Known> alternatives(const Condition& condition, const Instruction& call,
                                  const std::vector<Known>& arguments) const;

  Terms& terms_;
  size_t slots_;
  std::map<std::string, size_t> places_;  ///< Of the keys that the plan's tools mention.
  std::map<const Tool*, TypePtr> answers_;
};

}  // namespace sunward::agent
