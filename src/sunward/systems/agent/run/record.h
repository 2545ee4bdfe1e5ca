#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sunward/systems/agent/check/checker.h"

namespace sunward::agent {

enum class Status : uint8_t {
  done,
  invalid,    ///< No plan passed the checker, so nothing ran.
  refused,    ///< A destructive tool was not allowed.
  failed,     ///< It stopped, and what was done is known.
  uncertain,  ///< The last action may or may not have reached the site.
};

std::string_view name_of(Status status);

/// Ends a plan early.
struct Halt {
  Status status = Status::failed;
  std::string message;
  bool may_plan_again = false;
  int line = 0;
};

/// What happened in one task. Times are measured, in seconds from its start.
struct Record {
  struct Event {
    std::optional<size_t> context;  ///< None for the language model.
    std::string what;
    double begin = 0;
    double end = 0;
    std::string ending;  ///< Empty if it did what was wanted.
  };

  /// A call of a tool that is not read-only.
  struct Action {
    std::string tool;
    Value arguments;
    std::string text;
    bool is_certain = true;
    Value state;  ///< Before it.
  };

  struct Stage {
    std::string origin;  ///< "given", "cached", "model" or "stepwise".
    std::string source;
    std::string schedule;
    std::optional<double> modelled_seconds;
  };

  std::string task;
  Status status = Status::done;
  Value result;
  std::string message;
  std::optional<Objection> objection;
  std::vector<Stage> stages;
  std::vector<Event> events;
  std::vector<Action> actions;
  std::vector<std::string> notes;  ///< What did not go as planned.
  int model_calls = 0;
  int plans_written = 0;
  int plans_valid = 0;
  double start = 0;  ///< By the host's clock.
  double seconds = 0;
};

}  // namespace sunward::agent
