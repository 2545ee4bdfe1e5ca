#include "sunward/systems/agent/language/interpreter.h"

#include <algorithm>

#include "sunward/systems/agent/language/fault.h"

namespace sunward::agent {
namespace {

/// A function costs a further step for so much of a value that it makes or goes through.
constexpr int64_t kWeightPerStep = 128;
constexpr int64_t kStepsBetweenClocks = 4096;

bool takes_constant_time(const Function& function, const Value& first) {
  const std::string_view name = function.name;
  return !first.is(Kind::text) &&
         (name == "[]" || name == ".get" || name == "len" || name == "not");
}

}  // namespace

Interpreter::Interpreter(const Program& program, Budget& budget)
    : budget_(&budget), slots_(program.names.size()), frames_{{&program.body}} {}

const Instruction* Interpreter::advance() {
  using enum Instruction::Op;
  try {
    while (!frames_.empty()) {
      charge(1);
      Frame& frame = frames_.back();
      if (frame.next == frame.block->size()) {
        end_block();
        continue;
      }
      current_ = &(*frame.block)[frame.next++];
      execute(*current_);
      if (current_->op == call || current_->op == ask || current_->op == loop) return current_;
    }
  } catch (PlanFault& fault) {
    fault.line = current_ == nullptr ? 1 : current_->line;
    throw;
  }
  return nullptr;
}

void Interpreter::end_block() {
  Frame& frame = frames_.back();
  if (frame.loop == nullptr || frame.passes_begun == passes()) return frames_.pop_back();
  slots_[frame.loop->target] = frame.items.items()[frame.passes_begun++];
  frame.next = 0;
}

void Interpreter::execute(const Instruction& instruction) {
  using enum Instruction::Op;
  switch (instruction.op) {
    case constant: slots_[instruction.target] = instruction.value; break;
    case copy: slots_[instruction.target] = slots_[instruction.operands[0]]; break;
    case apply:
    case change: compute(instruction); break;
    case branch: {
      const bool holds = slots_[instruction.operands[0]].is_true();
      if (observer) observer(instruction, holds ? 1 : 0);
      frames_.push_back({holds ? &instruction.body : &instruction.otherwise});
      break;
    }
    case loop:
      frames_.push_back({&instruction.body, instruction.body.size(), &instruction,
                         sequence_of(slots_[instruction.operands[0]])});
      if (observer) observer(instruction, static_cast<double>(passes()));
      break;
    case stop:
    case skip:
      while (frames_.back().loop == nullptr) frames_.pop_back();
      frames_.back().next = frames_.back().block->size();
      if (instruction.op == stop) frames_.pop_back();
      break;
    case call:
    case ask: break;
  }
}

void Interpreter::compute(const Instruction& instruction) {
  std::vector<Value> operands;
  operands.reserve(instruction.operands.size());
  for (const Slot slot : instruction.operands) operands.push_back(slots_[slot]);
  // Once the slot lets go, a list that nothing else holds can grow where it is.
  Value& target = slots_[instruction.target];
  target = {};
  const bool grows = instruction.op == Instruction::Op::change && !operands[0].is(Kind::text);
  const Function& function = *instruction.function;
  const bool is_lookup = function.name == "in" && operands[1].is(Kind::dict);
  const bool is_quick =
      is_lookup || (!operands.empty() && takes_constant_time(function, operands[0]));
  size_t weight = 0;
  for (size_t i = grows ? 1 : 0; i < operands.size(); ++i) weight += operands[i].weight();
  const size_t kept = grows ? operands[0].weight() : 0;
  target = function.run(operands);
  weight += target.weight() - std::min(kept, target.weight());
  if (!is_quick) charge(static_cast<int64_t>(weight) / kWeightPerStep);
}

void Interpreter::charge(int64_t steps) {
  const int64_t before = std::exchange(budget_->steps, budget_->steps + steps);
  if (budget_->steps > budget_->most_steps)
    throw PlanFault("the plan passed its limit of {} steps", budget_->most_steps);
  if (budget_->check_time && before / kStepsBetweenClocks != budget_->steps / kStepsBetweenClocks)
    budget_->check_time();
}

void Interpreter::answer(Value value) { slots_[current_->target] = std::move(value); }

Value Interpreter::arguments() const {
  const bool is_call = current_->op == Instruction::Op::call;
  Value all = is_call ? Value::dict() : Value::list();
  for (size_t i = 0; const Slot slot : current_->operands)
    is_call ? all.set(current_->names[i++], slots_[slot]) : all.append(slots_[slot]);
  return all;
}

Interpreter Interpreter::only_pass(size_t pass) const {
  Interpreter ahead = *this;
  ahead.observer = nullptr;
  ahead.frames_ = {frames_.back()};
  ahead.frames_[0].items = Value::list({frames_.back().items.items()[pass]});
  return ahead;
}

std::optional<size_t> Interpreter::pass_of(const Instruction& loop) const {
  const auto frame = std::ranges::find(frames_, &loop, &Frame::loop);
  if (frame == frames_.end() || frame->passes_begun == 0) return std::nullopt;
  return frame->passes_begun - 1;
}

std::vector<const Tool*> Interpreter::tools_ahead() const {
  std::vector<const Tool*> ahead;
  const auto note = [&](const Instruction& one) {
    if (one.tool != nullptr) ahead.push_back(one.tool);
  };
  if (current_ != nullptr) note(*current_);
  for (const Frame& frame : frames_) {
    const bool goes_round =
        frame.loop != nullptr && frame.passes_begun < frame.items.items().size();
    for (size_t i = goes_round ? 0 : frame.next; i < frame.block->size(); ++i) {
      const Instruction& one = (*frame.block)[i];
      note(one);
      for_each_in(one.body, note);
      for_each_in(one.otherwise, note);
    }
  }
  return ahead;
}

}  // namespace sunward::agent
