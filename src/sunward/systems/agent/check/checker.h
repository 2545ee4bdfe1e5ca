#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sunward/systems/agent/language/program.h"

namespace sunward::agent {

/// The first thing that is wrong with a plan.
struct Objection {
  struct Step {
    int line;
    std::string text;
  };

  int line = 0;
  std::string message;
  std::vector<Step> path;            ///< The calls and choices that lead to it.
  std::optional<Mismatch> mismatch;  ///< If it is a condition on the state.

  /// In a few lines, for a person or a model.
  std::string text() const;
};

/// It points into the tools that it was checked against.
struct Plan {
  std::string source;
  std::optional<Objection> objection;
  Program program;  ///< Only a plan without an objection may be run.
  /// Modelled: 0.1 s for a tool and 10 s for a model, times ten for each loop around it.
  double cost_seconds = 0;
};

constexpr double kUsualToolSeconds = 0.1;
constexpr double kUsualModelSeconds = 10;
constexpr double kUsualPasses = 10;

/// Checks types, and each tool's conditions, along every path from the state `start`.
/// A key whose value is "*" there may hold anything.
Plan check_plan(std::string source, const Toolset& tools, const Value& start);

}  // namespace sunward::agent
