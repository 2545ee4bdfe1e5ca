#include "sunward/systems/agent/run/executor.h"

#include <fmt/format.h>

#include "sunward/systems/agent/language/fault.h"

namespace sunward::agent {

Executor::Executor(Session& session, const Program& program, Schedule schedule,
                   PositionPtr& position, Approval approve)
    : session_(session),
      schedule_(std::move(schedule)),
      position_(position),
      approve_(std::move(approve)),
      budget_{0, session.limits.steps, [&session] { session.check_time(); }},
      interpreter_(program, budget_) {
  constexpr int kMostObservations = 1000;  // A long computation should not wait for its history.
  interpreter_.observer = [&session, shape = shape_of(program), seen = 0](const Instruction& one,
                                                                          double value) mutable {
    if (seen == kMostObservations) return;
    ++seen;
    session.history.add_flow(shape, one, value);
  };
}

Value Executor::run() {
  const Instruction* request = nullptr;
  try {
    while ((request = interpreter_.advance()) != nullptr) handle(*request);
    json_of(interpreter_.result());  // It must be able to leave.
  } catch (const PlanFault& fault) {
    throw Halt{Status::failed, fault.what(), budget_.steps <= budget_.most_steps,
               fault.line != 0 || !request ? fault.line : request->line};
  } catch (Halt& halt) {
    if (request != nullptr) halt.line = request->line;
    throw;
  }
  return interpreter_.result();
}

void Executor::handle(const Instruction& request) {
  const std::optional<size_t> pass =
      fan_out_ ? interpreter_.pass_of(fan_out_->loop()) : std::nullopt;
  if (!pass) fan_out_.reset();
  if (request.op == Instruction::Op::loop) return enter_loop(request);
  session_.count_call();
  const Value arguments = interpreter_.arguments();
  std::optional<Value> answer =
      pass ? fan_out_->take(*pass, request, arguments, position_) : std::nullopt;
  if (pass && !answer) {
    session_.note(
        fmt::format("The loop on line {} goes on serially, since pass {} could not run ahead",
                    fan_out_->loop().line, *pass + 1));
    serial_loops_.insert(&fan_out_->loop());
    fan_out_.reset();
  }
  if (!answer)
    answer = request.tool ? call_tool(*request.tool, arguments) : ask_model(request, arguments);
  interpreter_.answer(last_answer_ = *answer);
}

void Executor::enter_loop(const Instruction& loop) {
  if (fan_out_ || schedule_.width < 2 || interpreter_.passes() < 2 || serial_loops_.contains(&loop))
    return;
  if (!can_fan_out(loop)) return void(serial_loops_.insert(&loop));
  fan_out_.emplace(session_, interpreter_, loop, position_, schedule_);
}

Value Executor::call_tool(const Tool& tool, const Value& arguments) {
  if (const auto why = tool.misfit(arguments))
    throw PlanFault("{} was not made: {}", call_text(tool, arguments), *why);
  if (!tool.is_read_only) approve_(tool, arguments);
  const CallPtr call = session_.perform(call_for(tool, arguments, position_, schedule_));
  if (PositionPtr to = std::exchange(call->to, nullptr)) position_ = std::move(to);
  if (call->halt) throw Halt(*call->halt);
  return call->answer;
}

Value Executor::ask_model(const Instruction& question, const Value& arguments) {
  const double begin = session_.host.now();
  Value answer =
      session_.await(session_.model.answer(arguments, question.value), "answer a question");
  session_.history.add_latency(History::kAsk, session_.host.now() - begin, 0);
  return answer;
}

}  // namespace sunward::agent
