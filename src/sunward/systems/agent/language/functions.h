#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "sunward/systems/agent/language/value.h"

// The operators and pure functions of plans. Each does what Python's does, or throws PlanFault.

namespace sunward::agent {

/// A function may move from its first argument.
using Arguments = std::span<Value>;

struct Function {
  /// A method's starts with a dot, and an operator's is no word, so no plan can call it by name.
  std::string_view name;
  size_t least;  ///< Arguments, with a method's receiver.
  size_t most;
  Value (*run)(Arguments);
};

/// Null if there is none.
const Function* find_function(std::string_view name);
/// Those that a plan can name, for a model's instructions.
std::vector<std::string_view> function_names();

std::span<const Function> number_functions();
std::span<const Function> text_functions();
std::span<const Function> container_functions();

/// As a list, what `for` goes over: a list's items, a dict's keys or a text's characters.
Value sequence_of(const Value& value);

}  // namespace sunward::agent
