#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sunward/systems/agent/schema.h"

namespace sunward::agent {

/// What one key of the page's state must be before a call, or will be after it.
struct Condition {
  std::string key;
  bool is_any = false;
  Value::List literals;                 ///< It is one of these,
  std::vector<std::string> parameters;  ///< or one of these arguments.
};

struct Tool {
  std::string name;
  std::string description;
  std::vector<Condition> pre;
  std::vector<Condition> post;
  Schema input;
  Schema output;
  bool is_read_only = false;
  bool is_destructive = false;

  /// What an argument is when a call leaves it out.
  const Value& default_of(const std::string& parameter) const;
  /// Why a call cannot be made with these, if it cannot.
  std::optional<std::string> misfit(const Value& arguments) const;
  /// The values that a condition allows for a call with these arguments.
  Value::List allowed(const Condition& condition, const Value& arguments) const;
};

struct Toolset {
  Value start = Value::dict();  ///< The page's state before a plan. A key that it lacks is None.
  std::vector<Tool> tools;

  /// By the name that a plan uses. Null if there is none.
  const Tool* find(std::string_view name) const;
};

/// How a plan spells the name of a tool or a parameter, such as get_sum for get-sum.
std::string spelling_of(std::string name);

/// From a tools file's JSON. Throws InputError.
Toolset read_tools(const Value& file);

/// A condition that does not hold.
struct Mismatch {
  std::string key;
  std::string expected;
  std::string found;

  bool operator==(const Mismatch&) const = default;
};

/// Among the keys that `state` has. What the others hold is unknown here, and left to the checker.
std::optional<Mismatch> unmet(const Tool& tool, const std::vector<Condition>& conditions,
                              const Value& arguments, const Value& state);

/// `state`, with what the tool's contract makes certain, and without what it leaves open.
Value state_after(const Tool& tool, const Value& arguments, const Value& state);

/// As a plan would write it.
std::string call_text(const Tool& tool, const Value& arguments);

}  // namespace sunward::agent
