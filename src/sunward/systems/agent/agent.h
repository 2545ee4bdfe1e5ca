#pragma once

#include <optional>
#include <string>

#include "sunward/systems/agent/planning/planner.h"
#include "sunward/systems/agent/run/scheduler.h"

namespace sunward::agent {

struct Site {
  std::string name;  ///< Its plans and its history are stored under this.
  Toolset tools;
  Toolset page_actions;  ///< Such as a click. Only the stepwise loop has them.
};

struct AgentOptions {
  enum class Destruction : uint8_t { refuse, confirm, allow };

  chat::Settings llm;
  PlannerOptions planner;
  ScheduleOptions schedule;
  Limits limits;
  Destruction destruction = Destruction::refuse;
};

struct Task {
  enum class Way : uint8_t {
    compiled,
    fresh,  ///< The same, but no cached plan is used.
    stepwise,
    by_hand,  ///< Step by step with only the page's actions, as a new tool needs.
  };

  std::string text;
  std::optional<std::string> plan;
  Way way = Way::compiled;
  bool keeps_plan = false;  ///< A plan that is given is cached too.
  bool stays = false;       ///< It starts from the page where the last task ended.
};

/// Does tasks on one site, one after another, in the same browser contexts.
class Agent {
 public:
  /// Starts nothing. Throws InputError for bad options.
  Agent(Site site, AgentOptions options, Host& host);

  /// Modelled from this site's history. The plan must be valid.
  Estimate estimate(const Plan& plan) const;

  /// Throws InputError only before it has done anything. Every later failure is in the record.
  Record run(const Task& task);

  const Toolset& tools() const { return site_.tools; }
  /// Of the page where the last task ended.
  std::optional<size_t> context() const { return contexts_.holder_of(position_); }

 private:
  class Attempt;

  Site site_;
  AgentOptions options_;
  Host& host_;
  Path folder_;
  History history_;
  Record record_;
  LanguageModel model_;
  Contexts contexts_;
  PositionPtr position_;
};

}  // namespace sunward::agent
