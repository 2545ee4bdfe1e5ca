#pragma once

#include <functional>
#include <string>
#include <vector>

#include "sunward/systems/agent/language/functions.h"
#include "sunward/systems/agent/language/syntax.h"
#include "sunward/systems/agent/tools.h"

// A plan, lowered so that the checker, the interpreter and the scheduler each need few cases.
// Every value has a slot, and comprehensions, `and` and `or` have become loops and branches.

namespace sunward::agent {

using Slot = size_t;

struct Instruction;
using Block = std::vector<Instruction>;

struct Instruction {
  enum class Op : uint8_t {
    constant,  ///< target = value
    copy,      ///< target = operands[0]
    apply,     ///< target = function(operands)
    change,    ///< The same, where Python would change operands[0], the target, in place.
    call,      ///< target = tool(names = operands)
    ask,     ///< target = the model's answer to operands[0] about the others, of the schema `value`
    branch,  ///< if operands[0]: body, else: otherwise
    loop,    ///< for target in operands[0]: body
    stop,    ///< break
    skip,    ///< continue
  };

  Op op = Op::constant;
  int line = 0;
  Slot target = 0;
  std::vector<Slot> operands;
  Value value;
  const Function* function = nullptr;
  const Tool* tool = nullptr;
  std::vector<std::string> names;
  Block body;
  Block otherwise;
  bool starts_statement = false;
  bool is_parallel = false;  ///< The plan says that no pass of this loop needs another's page.
  int id = 0;                ///< Its number in the order of the source.
};

/// It points into the tools that it was made with.
struct Program {
  static constexpr Slot kResult = 0;

  Block body;
  std::vector<std::string> names;  ///< Of each slot. A temporary has none.
};

/// Throws PlanFault for a name or a call that could be right on no path.
Program lower_plan(const Node& plan, const Toolset& tools);

/// Visits the instructions inside others too, in the order of the source.
void for_each_in(const Block& block, const std::function<void(const Instruction&)>& visit);

}  // namespace sunward::agent
