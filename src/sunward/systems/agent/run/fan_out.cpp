#include "sunward/systems/agent/run/fan_out.h"

#include <algorithm>

#include "sunward/systems/agent/language/fault.h"

namespace sunward::agent {

Call call_for(const Tool& tool, Value arguments, PositionPtr from, const Schedule& schedule) {
  Call call{&tool, std::move(arguments), std::move(from)};
  if (const auto delay = schedule.hedge_seconds.find(tool.name);
      delay != schedule.hedge_seconds.end())
    call.hedge_seconds = delay->second;
  return call;
}

FanOut::FanOut(Session& session, const Interpreter& entered, const Instruction& loop,
               PositionPtr start, const Schedule& schedule)
    : session_(session),
      entered_(entered),
      loop_(loop),
      start_(std::move(start)),
      schedule_(schedule) {}

FanOut::~FanOut() {
  for (auto& [index, pass] : passes_) drop(pass);
}

void FanOut::drop(Pass& pass) {
  if (pass.call) session_.contexts.abandon(pass.call);
  if (pass.question.valid()) session_.give_up(pass.question);
}

bool FanOut::is_independent(const Instruction& first, const Position& position) const {
  if (position.snapshot.fingerprint == start_->snapshot.fingerprint &&
      same(position.state, start_->state))
    return true;
  // `next_page()` might lack its precondition. A tool that is told where to go needs none.
  return starts_afresh(*first.tool) && (!first.operands.empty() || loop_.is_parallel);
}

std::optional<Value> FanOut::take(size_t index, const Instruction& request, const Value& arguments,
                                  PositionPtr& position) {
  next_pass_ = std::max(next_pass_, index);
  for (; !passes_.empty() && passes_.begin()->first < index; passes_.erase(passes_.begin()))
    drop(passes_.begin()->second);
  const auto is_awaited = [&] {
    const auto found = passes_.find(index);
    return found == passes_.end() ? !has_failure_
                                  : found->second.interpreter && found->second.answered.empty();
  };
  while (is_awaited()) work();
  if (!passes_.contains(index) || passes_.at(index).answered.empty()) return std::nullopt;
  Pass& pass = passes_.at(index);
  const Exchange exchange = std::move(pass.answered.front());
  pass.answered.pop_front();
  if (exchange.request != &request || !same(exchange.arguments, arguments)) return std::nullopt;
  if (request.tool == nullptr) return exchange.answer;
  if (!std::exchange(pass.is_begun, true) && !is_independent(request, *position))
    return std::nullopt;
  // The pass began from the loop's state, which lacks what earlier passes have set since.
  exchange.after->state = overlaid(state_after(*request.tool, arguments, position->state),
                                   exchange.after->snapshot.state);
  position = exchange.after;
  return exchange.answer;
}

void FanOut::work() {
  const auto is_running = [](const auto& entry) { return entry.second.interpreter.has_value(); };
  // A `break` may come at any pass, so the others stay within reach of the plan.
  constexpr size_t kFarthestAhead = 64;
  if (!has_failure_ && next_pass_ < entered_.passes() && passes_.size() < kFarthestAhead &&
      static_cast<size_t>(std::ranges::count_if(passes_, is_running)) < schedule_.width) {
    Pass& pass = passes_[next_pass_];
    pass.interpreter = entered_.only_pass(next_pass_++);
    pass.position = start_;
    return go_on(pass);
  }
  const auto has_news = [](const auto& entry) {
    const Pass& pass = entry.second;
    return (pass.call && pass.call->is_over) ||
           (pass.question.valid() && Session::is_ready(pass.question));
  };
  if (const auto found = std::ranges::find_if(passes_, has_news); found != passes_.end())
    return collect(found->second);
  session_.work(std::ranges::any_of(
      passes_, [](const auto& entry) { return entry.second.question.valid(); }));
}

void FanOut::go_on(Pass& pass) {
  const Instruction* request = nullptr;
  try {
    do {
      request = pass.interpreter->advance();
    } while (request != nullptr && request->op == Instruction::Op::loop);
  } catch (const PlanFault&) {  // If the plan itself comes to this fault, it says so.
    request = nullptr;
  }
  if (request != nullptr) pass.pending = {request, pass.interpreter->arguments()};
  if (request == nullptr || (request->tool && request->tool->misfit(pass.pending.arguments))) {
    pass.position = nullptr;
    return pass.interpreter.reset();
  }
  if (request->tool == nullptr) {
    pass.asked_at = session_.host.now();
    pass.question = session_.model.answer(pass.pending.arguments, request->value);
  } else {
    pass.call = std::make_shared<Call>(
        call_for(*request->tool, pass.pending.arguments, pass.position, schedule_));
    session_.contexts.submit(pass.call);
  }
}

void FanOut::collect(Pass& pass) {
  bool has_failed = false;
  if (const CallPtr call = std::exchange(pass.call, nullptr)) {
    has_failed = call->halt.has_value();
    pass.pending.answer = call->answer;
    pass.pending.after = pass.position = call->to;
    session_.contexts.abandon(call);
  } else {
    session_.note_model_call("answer a question", pass.asked_at);
    try {
      pass.pending.answer = pass.question.get();
    } catch (const Error&) {  // The plan asks again, and then gets the error.
      has_failed = true;
    }
  }
  if (has_failed) {
    has_failure_ = true;
    pass.pending = {};
    pass.position = nullptr;
    return pass.interpreter.reset();
  }
  pass.interpreter->answer(pass.pending.answer);
  pass.answered.push_back(std::exchange(pass.pending, {}));
  go_on(pass);
}

}  // namespace sunward::agent
