#pragma once

#include <deque>
#include <future>
#include <map>

#include "sunward/systems/agent/language/interpreter.h"
#include "sunward/systems/agent/run/scheduler.h"
#include "sunward/systems/agent/run/session.h"

namespace sunward::agent {

Call call_for(const Tool& tool, Value arguments, PositionPtr from, const Schedule& schedule);

/// Runs the passes of one read-only loop ahead, each from the page where the loop began, and keeps
/// what they were told. The plan itself still goes through every pass in order, and takes an
/// answer only if it asks for the same thing from as good a page. So a sum, a `break` or a pass
/// that needs the one before it gives what it would without this.
class FanOut {
 public:
  /// `entered` has just given `loop`.
  FanOut(Session& session, const Interpreter& entered, const Instruction& loop, PositionPtr start,
         const Schedule& schedule);
  FanOut(const FanOut&) = delete;
  FanOut& operator=(const FanOut&) = delete;
  ~FanOut();

  const Instruction& loop() const { return loop_; }

  /// Gives the answer and moves the position, or gives nothing if the plan has to go on alone.
  std::optional<Value> take(size_t pass, const Instruction& request, const Value& arguments,
                            PositionPtr& position);

 private:
  struct Exchange {
    const Instruction* request;
    Value arguments;
    Value answer;
    PositionPtr after;
  };

  struct Pass {
    std::optional<Interpreter> interpreter;  ///< None once it has ended.
    PositionPtr position;
    std::deque<Exchange> answered;
    bool is_begun = false;  ///< The plan has taken an answer from it.

    Exchange pending;
    CallPtr call;
    std::future<Value> question;
    double asked_at = 0;
  };

  void work();
  void go_on(Pass& pass);
  void collect(Pass& pass);
  void drop(Pass& pass);
  bool is_independent(const Instruction& first, const Position& position) const;

  Session& session_;
  Interpreter entered_;
  const Instruction& loop_;
  PositionPtr start_;
  const Schedule& schedule_;
  std::map<size_t, Pass> passes_;
  size_t next_pass_ = 0;
  bool has_failure_ = false;
};

}  // namespace sunward::agent
