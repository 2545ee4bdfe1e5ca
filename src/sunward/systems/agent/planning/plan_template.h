#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sunward/systems/agent/tools.h"

namespace sunward::agent {

/// A task and its plan, with holes where the plan only repeats a value that the task gives.
///
/// A wrong match would run the wrong plan, so holes are few. One is a quoted text, a number, a code
/// such as a date or an address, a name in capitals, or a member of a schema's enum, and matches
/// only another of its sort. A plan with any other literal, which the model may have worked out
/// from one of those, gets no holes.
struct PlanTemplate {
  struct Hole {
    std::string pattern;
    bool is_number = false;
  };

  std::vector<std::string> task_parts;  ///< Before, between and after the holes.
  std::vector<Hole> holes;
  std::vector<std::string> plan_parts;
  std::vector<size_t> plan_holes;  ///< Which hole follows each part of the plan but the last.

  /// The plan must be valid.
  static PlanTemplate of(const std::string& task, const std::string& plan, const Toolset& tools);
  static PlanTemplate from_json(const Value& json);
  Value json() const;

  /// The plan for a task of this form. Its values go in as literals, so they stay text.
  std::optional<std::string> plan_for(const std::string& task) const;
  /// The same for templates that match the same tasks.
  std::string pattern() const;
};

}  // namespace sunward::agent
