#pragma once

#include <memory>
#include <vector>

#include "sunward/systems/agent/language/program.h"

namespace sunward::agent {

/// Runs a checked program up to each thing that it cannot do alone. It touches nothing outside
/// itself, so a copy can run ahead of the original.
class Interpreter {
 public:
  /// Shared with copies, so that running ahead gains a plan no steps.
  struct Budget {
    int64_t steps = 0;
    int64_t most_steps = 0;
    std::function<void()> check_time;  ///< Called now and then. It may throw.
  };

  Interpreter(const Program& program, Budget& budget);

  /// Gives a call or a question, which needs `answer`, or a loop that has just been entered.
  /// Gives null at the end. Throws PlanFault.
  const Instruction* advance();
  void answer(Value value);

  /// Of the instruction that `advance` gave: a dict for a call, and a list for a question.
  Value arguments() const;

  /// Of the innermost loop.
  size_t passes() const { return frames_.back().items.items().size(); }
  /// A copy that runs only that pass of the loop just entered.
  Interpreter only_pass(size_t pass) const;
  /// Which pass of this loop is running, if any is.
  std::optional<size_t> pass_of(const Instruction& loop) const;

  /// The calls that the plan could still make, with the one in hand.
  std::vector<const Tool*> tools_ahead() const;

  const Value& result() const { return slots_[Program::kResult]; }

  /// Told of each branch's test and each loop's number of passes.
  std::function<void(const Instruction&, double)> observer;

 private:
  struct Frame {
    const Block* block;
    size_t next = 0;
    const Instruction* loop = nullptr;
    Value items;
    size_t passes_begun = 0;
  };

  void end_block();
  void execute(const Instruction& instruction);
  void compute(const Instruction& instruction);
  void charge(int64_t steps);

  Budget* budget_;
  std::vector<Value> slots_;
  std::vector<Frame> frames_;
  const Instruction* current_ = nullptr;
};

}  // namespace sunward::agent
