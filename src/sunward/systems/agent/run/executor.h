#pragma once

#include <functional>
#include <optional>
#include <set>

#include "sunward/systems/agent/run/fan_out.h"

namespace sunward::agent {

/// Runs one checked plan under a schedule, which changes its time and not its result.
class Executor {
 public:
  /// Sees each call that is not read-only before it is made, and may throw Halt.
  using Approval = std::function<void(const Tool&, const Value& arguments)>;

  Executor(Session& session, const Program& program, Schedule schedule, PositionPtr& position,
           Approval approve);

  /// Moves the position as it goes. Throws Halt.
  Value run();

  std::vector<const Tool*> tools_ahead() const { return interpreter_.tools_ahead(); }
  const Value& last_answer() const { return last_answer_; }

 private:
  void handle(const Instruction& request);
  void enter_loop(const Instruction& loop);
  Value call_tool(const Tool& tool, const Value& arguments);
  Value ask_model(const Instruction& question, const Value& arguments);

  Session& session_;
  Schedule schedule_;
  PositionPtr& position_;
  Approval approve_;
  Interpreter::Budget budget_;
  Interpreter interpreter_;
  std::optional<FanOut> fan_out_;
  std::set<const Instruction*> serial_loops_;  ///< Those that were tried ahead in vain.
  Value last_answer_;
};

}  // namespace sunward::agent
